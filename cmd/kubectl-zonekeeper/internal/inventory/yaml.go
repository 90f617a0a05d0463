package inventory

import (
	"bytes"
	"cmp"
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
		case line[0] == '%' && firstKey == nil, bytes.HasPrefix(line, []byte("```")):
			// A directive, or the fence of a dump that was copied from a ticket.
			cut(offset+len(line), 1)
			firstKey = nil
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
		if _, whole := errors.AsType[splitError](err); !whole || len(p.text) > maxDocument {
			return entries, err
		}
	}
	return p.parse(metav1.TypeMeta{})
}

// splitError is an error that may only come of cutting a document up.
type splitError struct{ error }

func parseList(frame piece, items []piece) ([]entry, error) {
	tree, err := frame.tree()
	if err != nil {
		return nil, err
	}
	list := typeOf(tree, metav1.TypeMeta{})
	switch {
	case list.Kind == "" && list.APIVersion != "":
		return nil, errors.New(`a list has items and no "kind: List" after them: the file was cut short`)
	case list.Kind != "" && !strings.HasSuffix(list.Kind, "List"):
		return nil, splitError{fmt.Errorf("a %s is no list", list.Kind)}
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
		blank := isBlank(content)
		switch {
		case inItems && startsItem(content) && (itemIndent < 0 || indent == itemIndent):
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

// parse reads one object, or one list whole. What cannot be read without its bulk is read with it.
func (p piece) parse(implied metav1.TypeMeta) ([]entry, error) {
	tree, err := piece{text: withoutBulk(p.text)}.tree()
	if err != nil {
		if tree, err = p.tree(); err != nil {
			return nil, err
		}
	}
	entries, err := decodeTree(tree, implied)
	if err != nil {
		return nil, fmt.Errorf("from line %d: %w", p.before+1, err)
	}
	return entries, nil
}

// tree parses a piece. A sequence of one, such as an item with its dash, becomes that one.
func (p piece) tree() (any, error) {
	if len(p.text) > maxDocument {
		return nil, fmt.Errorf("line %d: one object is larger than the limit of %d MiB", p.before+1, maxDocument>>20)
	}
	var tree any
	if err := yaml.Unmarshal(p.text, &tree); err != nil {
		// Once more, for an error with the file's line number.
		return nil, splitError{cmp.Or(yaml.Unmarshal(append(bytes.Repeat([]byte("\n"), p.before), p.text...), &tree), err)}
	}
	if sequence, ok := tree.([]any); ok && len(sequence) == 1 {
		return sequence[0], nil
	}
	return tree, nil
}

func typeOf(tree any, implied metav1.TypeMeta) metav1.TypeMeta {
	fields, _ := tree.(map[any]any)
	apiVersion, _ := fields["apiVersion"].(string)
	kind, _ := fields["kind"].(string)
	return metav1.TypeMeta{APIVersion: cmp.Or(apiVersion, implied.APIVersion), Kind: cmp.Or(kind, implied.Kind)}
}

func decodeTree(tree any, implied metav1.TypeMeta) ([]entry, error) {
	w := jsonWriter{out: make([]byte, 0, 4<<10)}
	if err := w.write(tree, 0); err != nil {
		return nil, err
	}
	if r, known := resourceOf(typeOf(tree, implied)); known {
		return r.decode(w.out)
	}
	return decodeValue(w.out, implied)
}

func isBlank(content []byte) bool {
	return len(content) == 0 || isSpace(content[0]) || content[0] == '#'
}

func startsItem(content []byte) bool {
	return len(content) > 0 && content[0] == '-' && (len(content) == 1 || isSpace(content[1]))
}
