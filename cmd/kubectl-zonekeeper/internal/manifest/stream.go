// Package manifest edits a file of Kubernetes objects, in YAML or JSON, and writes it back with
// everything that was not edited as its author left it.
package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Stream is a parsed file. Edit the nodes of its Objects, then Render it.
type Stream struct {
	documents []*document
	json      bool
	newline   string
}

// Object is a Kubernetes object in a Stream: a document, or an item of a list.
type Object struct {
	// Node is a mapping in which aliases and merge keys are expanded, so that an edit has one effect.
	Node *yaml.Node
	// Kind is taken from the list for items that state none.
	Kind string

	linesBefore int
}

// Decode reads a part of the object into v. Its errors count lines from the start of the file.
func (o Object) Decode(n *yaml.Node, v any) error {
	err := n.Decode(v)
	var mismatch *yaml.TypeError
	if !errors.As(err, &mismatch) {
		return err
	}
	// The rest of the message is about Go's types.
	var line int
	var found string
	if _, err := fmt.Sscanf(mismatch.Errors[0], "line %d: cannot unmarshal !!%s", &line, &found); err != nil {
		return mismatch
	}
	problem := "a value is of the wrong type"
	if quoted := strings.Split(mismatch.Errors[0], "`"); len(quoted) == 3 {
		problem = fmt.Sprintf("the value %q is of the wrong type", quoted[1])
	}
	if line == 0 {
		return fmt.Errorf("%s (%s)", problem, found)
	}
	return fmt.Errorf("line %d: %s (%s)", o.linesBefore+line, problem, found)
}

// Name returns the object's name.
func (o Object) Name() string { return Text(o.Node, "metadata", "name") }

// Parse reads YAML documents or a series of JSON values.
func Parse(text string) (*Stream, error) {
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	s := &Stream{newline: "\n"}
	if 2*strings.Count(text, "\r\n") > strings.Count(text, "\n") {
		s.newline = "\r\n"
	}
	if s.documents, s.json = parseJSON(text); s.json {
		return s, nil
	}
	var err error
	if s.documents, err = parseYAML(text); err != nil {
		return nil, err
	}
	return s, nil
}

// Objects returns the objects in the order of the file.
func (s *Stream) Objects() []Object {
	var all []Object
	for _, d := range s.documents {
		all = d.appendObjects(all, d.root, "")
	}
	return all
}

func (d *document) appendObjects(all []Object, n *yaml.Node, itemKind string) []Object {
	kind := Text(n, "kind")
	if list := listItems(n); list != nil {
		for _, item := range list.Content {
			all = d.appendObjects(all, item, strings.TrimSuffix(kind, "List"))
		}
		return all
	}
	if n == nil || n.Kind != yaml.MappingNode {
		return all
	}
	if kind == "" {
		kind = itemKind
	}
	return append(all, Object{Node: n, Kind: kind, linesBefore: d.linesBefore})
}

// listItems returns the sequence that holds n's objects, or nil if n is no list.
func listItems(n *yaml.Node) *yaml.Node {
	if strings.HasSuffix(Text(n, "kind"), "List") {
		n = Get(n, "items")
	}
	if n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return n
}

// Append adds an object at the end: to the List that ends the stream, or else as a document.
// A lone JSON object becomes a List, since few programs read a series of JSON values.
func (s *Stream) Append(object *yaml.Node) {
	filled := slices.DeleteFunc(slices.Clone(s.documents), func(d *document) bool { return d.root == nil })
	if len(filled) > 0 {
		last := filled[len(filled)-1]
		if s.json && len(filled) == 1 && listItems(last.root) == nil {
			last.root = wrap(last.root)
		}
		if items := listItems(last.root); items != nil && (items == last.root || Text(last.root, "kind") == "List") {
			items.Content = append(items.Content, object)
			return
		}
	}
	at := len(s.documents)
	if s.json {
		at-- // The last part is the white space after the last value.
	}
	s.documents = slices.Insert(s.documents, at, &document{root: object})
}

// wrap returns a List of one. Its empty metadata tells it from the Lists of people and of kubectl.
func wrap(object *yaml.Node) *yaml.Node {
	list := NewMapping()
	Set(list, "apiVersion", NewString("v1"))
	Set(list, "kind", NewString("List"))
	Set(list, "metadata", NewMapping())
	Set(list, "items", NewSequence(object))
	return list
}

// Remove takes an object out, and undoes what Append did to make room for it.
func (s *Stream) Remove(object Object) {
	s.documents = slices.DeleteFunc(s.documents, func(d *document) bool { return d.root == object.Node })
	for _, d := range s.documents {
		if !removeItem(d.root, object.Node) {
			continue
		}
		if first := listItems(d.root).Content; s.json && len(first) == 1 && Equal(d.root, wrap(first[0])) {
			d.root = first[0]
		}
	}
}

func removeItem(n, object *yaml.Node) bool {
	list := listItems(n)
	if list == nil {
		return false
	}
	if i := slices.Index(list.Content, object); i >= 0 {
		list.Content = slices.Delete(list.Content, i, i+1)
		return true
	}
	return slices.ContainsFunc(list.Content, func(item *yaml.Node) bool { return removeItem(item, object) })
}

// Render returns the file with its edits.
func (s *Stream) Render() (string, error) {
	var out strings.Builder
	for _, d := range s.documents {
		text, err := s.render(d)
		if err != nil {
			return "", fmt.Errorf("writing the result: %w", err)
		}
		if d.source == nil && d.root != nil && out.Len() > 0 && !strings.HasSuffix(out.String(), "\n") {
			out.WriteString(s.newline)
		}
		out.WriteString(text)
	}
	return out.String(), nil
}

func (s *Stream) render(d *document) (string, error) {
	switch {
	case d.root == nil || d.source != nil && unchanged(d.source.Content[0], d.root):
		return d.text, nil
	case s.json:
		return d.renderJSON(s.newline)
	}
	return d.renderYAML(s.newline)
}
