package inventory

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

var (
	errTooDeep   = fmt.Errorf("nested deeper than the limit of %d levels", maxDepth)
	errNotObject = errors.New("not a Kubernetes object: save kubectl's output with -o yaml or -o json")

	kindName = regexp.MustCompile(`^[A-Za-z][-A-Za-z0-9]*$`)
)

// entry is an object that was read or, with no object, a typed list's word that its kind is complete.
type entry struct {
	kind   Kind
	object Object
}

// parse reads one file. It may overwrite text.
func parse(text []byte) ([]entry, error) {
	if looksLikeJSON(text) {
		return parseJSON(text)
	}
	return parseYAML(text)
}

// looksLikeJSON tells JSON from YAML in flow style, whose keys have no quotes.
func looksLikeJSON(text []byte) bool {
	rest := bytes.TrimLeft(text, " \t\r\n")
	if !bytes.HasPrefix(rest, []byte("{")) && !bytes.HasPrefix(rest, []byte("[")) {
		return false
	}
	rest = bytes.TrimLeft(rest, "{[ \t\r\n")
	return (len(rest) == 0 || rest[0] == '"') && !bytes.Contains(rest, []byte("\n---"))
}

// envelope is what any document says about itself.
type envelope struct {
	metav1.TypeMeta `json:",inline"`
	Items           []json.RawMessage `json:"items"`
}

// parseJSON reads any number of values in a row, as `>>` and jq leave them.
func parseJSON(text []byte) ([]entry, error) {
	text, err := squeeze(text)
	if err != nil {
		return nil, err
	}
	var all []entry
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		start := decoder.InputOffset()
		var e envelope
		err := decoder.Decode(&e)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d: %w", lineAt(text, syntax.Offset), err)
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, errors.New("the JSON ends in the middle of a value: the file was cut short")
		}
		// What is left is a field of another type, which decode makes sense of.
		entries, err := e.decode(text[start:decoder.InputOffset()])
		if err != nil {
			return nil, err
		}
		all = append(all, entries...)
	}
}

// squeeze drops indentation, which is two thirds of kubectl's JSON, and checks the nesting. It works in place.
func squeeze(text []byte) ([]byte, error) {
	kept := text[:0]
	depth := 0
	for line := range bytes.Lines(text) {
		line = bytes.TrimLeft(line, " \t")
		quoted := false
		for i := 0; i < len(line); i++ {
			switch c := line[i]; {
			case c == '\\':
				i++
			case c == '"':
				quoted = !quoted
			case quoted:
			case c == '{' || c == '[':
				if depth++; depth > maxDepth {
					return nil, errTooDeep
				}
			case c == '}' || c == ']':
				depth--
			}
		}
		kept = append(kept, line...)
	}
	return kept, nil
}

func lineAt(text []byte, offset int64) int {
	return 1 + bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n"))
}

// decodeValue reads valid JSON. The items of a typed list, such as a PodList, take their type from it.
func decodeValue(value []byte, implied metav1.TypeMeta) ([]entry, error) {
	e := envelope{TypeMeta: implied}
	_ = json.Unmarshal(value, &e) // A field of another type is for decode to make sense of.
	return e.decode(value)
}

func (e envelope) decode(value []byte) ([]entry, error) {
	switch value = bytes.TrimSpace(value); {
	case bytes.Equal(value, []byte("null")):
		return nil, nil
	case bytes.HasPrefix(value, []byte("[")):
		if err := json.Unmarshal(value, &e.Items); err != nil {
			return nil, err
		}
	case !bytes.HasPrefix(value, []byte("{")):
		return nil, errNotObject
	}
	if strings.HasSuffix(e.Kind, "List") || e.Kind == "" && e.Items != nil {
		return decodeList(e.TypeMeta, len(e.Items), func(i int, implied metav1.TypeMeta) ([]entry, error) {
			return decodeValue(e.Items[i], implied)
		})
	}
	if r, known := resourceOf(e.TypeMeta); known {
		return r.decode(value)
	}
	if !kindName.MatchString(e.Kind) && nameIn(value) != "" {
		return nil, fmt.Errorf("object %q has no valid kind, but %q", nameIn(value), e.Kind)
	}
	return nil, nil
}

func decodeList(list metav1.TypeMeta, count int, item func(int, metav1.TypeMeta) ([]entry, error)) ([]entry, error) {
	implied := metav1.TypeMeta{APIVersion: list.APIVersion, Kind: strings.TrimSuffix(list.Kind, "List")}
	if implied.Kind == "" {
		implied.APIVersion = ""
	}
	entries, err := inParallel(count, func(i int) ([]entry, error) { return item(i, implied) })
	if r, known := resourceOf(implied); known {
		entries = append(entries, entry{kind: r.kind})
	}
	return entries, err
}

// resourceOf goes by group too: other projects have kinds called Node or Volume.
func resourceOf(t metav1.TypeMeta) (resource, bool) {
	for _, r := range resources() {
		if strings.EqualFold(string(r.kind), t.Kind) && (t.APIVersion == "" || t.GroupVersionKind().Group == r.version.Group) {
			return r, true
		}
	}
	return resource{}, false
}

func (r resource) decode(value []byte) ([]entry, error) {
	object := r.newObject()
	if err := kjson.Unmarshal(value, object); err != nil {
		return nil, fmt.Errorf("%s %q: %w", r.kind, nameIn(value), err)
	}
	if object.GetName() == "" {
		return nil, fmt.Errorf("a %s has no name", r.kind)
	}
	if r.namespaced {
		object.SetNamespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))
	}
	slim(object)
	return []entry{{r.kind, object}}, nil
}

// inParallel joins the results of count jobs in order, or returns the error of the first that fails.
func inParallel(count int, job func(int) ([]entry, error)) ([]entry, error) {
	var (
		results = make([][]entry, count)
		errs    = make([]error, count)
		next    atomic.Int64
		failed  atomic.Bool
		wg      sync.WaitGroup
	)
	for range min(count, runtime.GOMAXPROCS(0)) {
		wg.Go(func() {
			for !failed.Load() {
				i := int(next.Add(1)) - 1
				if i >= count {
					return
				}
				if results[i], errs[i] = job(i); errs[i] != nil {
					failed.Store(true)
				}
			}
		})
	}
	wg.Wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	return slices.Concat(results...), nil
}

// nameIn returns the name of an object that cannot be read in full, if it has one.
func nameIn(value []byte) string {
	var named struct {
		Metadata struct {
			Name string `json:"name"`
		} `json:"metadata"`
	}
	_ = json.Unmarshal(value, &named) // What cannot be read has no name.
	return named.Metadata.Name
}
