package inventory

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// piece is some lines of a file.
type piece struct {
	text []byte
	// before is the number of lines above it.
	before int
}

func parseYAML(text []byte) ([]entry, error) {
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	documents := splitDocuments(text)
	return inParallel(len(documents), func(i int) ([]entry, error) { return documents[i].parseDocument() })
}

// splitDocuments cuts at document markers, and where a document's first key comes again: `>>` leaves no marker.
func splitDocuments(text []byte) []piece {
	var (
		documents          []piece
		start, offset      int
		before, lineNumber int
		firstKey           []byte
	)
	cut := func(resume, skipped int) {
		documents = append(documents, piece{text[start:offset], before})
		start, before = resume, lineNumber+skipped
	}
	for line := range bytes.Lines(text) {
		switch key := topLevelKey(line); {
		case isMarker(line):
			cut(offset+len("---"), 0)
			firstKey = nil
		case line[0] == '%' && firstKey == nil:
			cut(offset+len(line), 1)
		case key == nil:
		case firstKey == nil:
			firstKey = key
		case bytes.Equal(key, firstKey):
			cut(offset, 0)
		}
		offset += len(line)
		lineNumber++
	}
	cut(offset, 0)
	return documents
}

func isMarker(line []byte) bool {
	return (bytes.HasPrefix(line, []byte("---")) || bytes.HasPrefix(line, []byte("..."))) && (len(line) == 3 || isSpace(line[3]))
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

// topLevelKey returns the key that a line starts with, if an API object can start with it.
func topLevelKey(line []byte) []byte {
	if isSpace(line[0]) {
		return nil
	}
	key, _, _ := bytes.Cut(line, []byte(":"))
	if key = bytes.Trim(key, `"'`); slices.Contains([]string{"apiVersion", "kind", "items", "metadata"}, string(key)) {
		return key
	}
	return nil
}

// parseDocument reads a list item by item, on every core and in little memory. Where that fails, as it does for an
// alias of another item's anchor, the document is read whole.
func (p piece) parseDocument() ([]entry, error) {
	if frame, items := p.splitList(); len(items) > 0 {
		entries, err := parseList(frame, items)
		if err == nil || errors.Is(err, errCutShort) || len(p.text) > maxDocument {
			return entries, err
		}
	}
	return p.parse(metav1.TypeMeta{})
}

var errCutShort = errors.New(`a list has items and no "kind: List" after them: the file was cut short`)

func parseList(frame piece, items []piece) ([]entry, error) {
	value, err := frame.toJSON()
	if err != nil {
		return nil, err
	}
	var list metav1.TypeMeta
	if err := json.Unmarshal(value, &list); err != nil {
		return nil, err
	}
	switch {
	case list.Kind == "" && list.APIVersion != "":
		return nil, errCutShort
	case list.Kind != "" && !strings.HasSuffix(list.Kind, "List"):
		return nil, fmt.Errorf("a %s is no list", list.Kind)
	}
	return decodeList(list, len(items), func(i int, implied metav1.TypeMeta) ([]entry, error) { return items[i].parse(implied) })
}

// splitList returns the entries of a top-level block sequence called items, each with its dash, and all other lines.
func (p piece) splitList() (frame piece, items []piece) {
	frame.before = p.before
	inItems, itemIndent := false, -1
	offset, lineNumber := 0, p.before
	for line := range bytes.Lines(p.text) {
		content := bytes.TrimLeft(line, " ")
		indent := len(line) - len(content)
		blank := len(content) == 0 || isSpace(content[0]) || content[0] == '#'
		dash := !blank && content[0] == '-' && (len(content) == 1 || isSpace(content[1]))
		switch {
		case inItems && dash && (itemIndent < 0 || indent == itemIndent):
			itemIndent = indent
			items = append(items, piece{p.text[offset : offset+len(line)], lineNumber})
		case inItems && len(items) > 0 && (blank || indent > 0):
			last := &items[len(items)-1]
			last.text = last.text[:len(last.text)+len(line)]
		case !blank:
			inItems = len(items) == 0 && string(bytes.TrimRight(line, " \t\r\n")) == "items:"
			frame.text = append(frame.text, line...)
		}
		offset += len(line)
		lineNumber++
	}
	return frame, items
}

func (p piece) parse(implied metav1.TypeMeta) ([]entry, error) {
	value, err := p.toJSON()
	if err != nil {
		return nil, err
	}
	entries, err := decodeValue(value, implied)
	if err != nil {
		return nil, fmt.Errorf("from line %d: %w", p.before+1, err)
	}
	return entries, nil
}

// toJSON converts a piece. A sequence of one, such as an item with its dash, becomes that one.
func (p piece) toJSON() ([]byte, error) {
	if len(p.text) > maxDocument {
		return nil, fmt.Errorf("line %d: one object is larger than the limit of %d MiB", p.before+1, maxDocument>>20)
	}
	var tree any
	if err := yaml.Unmarshal(p.text, &tree); err != nil {
		// Once more, for an error with the file's line number.
		return nil, cmp.Or(yaml.Unmarshal(append(bytes.Repeat([]byte("\n"), p.before), p.text...), &tree), err)
	}
	if sequence, ok := tree.([]any); ok && len(sequence) == 1 {
		tree = sequence[0]
	}
	w := jsonWriter{out: make([]byte, 0, len(p.text))}
	if err := w.write(tree, 0); err != nil {
		return nil, fmt.Errorf("from line %d: %w", p.before+1, err)
	}
	return w.out, nil
}

// jsonWriter does what sigs.k8s.io/yaml does, within limits: aliases can make a short document a huge one.
type jsonWriter struct{ out []byte }

func (w *jsonWriter) write(value any, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	if len(w.out) > 2*maxDocument {
		return fmt.Errorf("aliases make one object larger than the limit of %d MiB", maxDocument>>20)
	}
	switch v := value.(type) {
	case map[any]any:
		w.out = append(w.out, '{')
		for key, member := range v {
			name, ok := key.(string)
			if !ok {
				name = fmt.Sprint(key)
			}
			w.writeString(name)
			w.out = append(w.out, ':')
			if err := w.write(member, depth+1); err != nil {
				return err
			}
			w.out = append(w.out, ',')
		}
		w.out = append(bytes.TrimSuffix(w.out, []byte(",")), '}')
	case []any:
		w.out = append(w.out, '[')
		for _, element := range v {
			if err := w.write(element, depth+1); err != nil {
				return err
			}
			w.out = append(w.out, ',')
		}
		w.out = append(bytes.TrimSuffix(w.out, []byte(",")), ']')
	case string:
		w.writeString(v)
	default:
		scalar, err := json.Marshal(v)
		w.out = append(w.out, scalar...)
		return err
	}
	return nil
}

func (w *jsonWriter) writeString(s string) {
	w.out = append(w.out, '"')
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '"' || c == '\\' {
			w.out = fmt.Appendf(w.out, `\u%04x`, c)
		} else {
			w.out = append(w.out, c)
		}
	}
	w.out = append(w.out, '"')
}
