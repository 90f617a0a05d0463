package manifest

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A YAML encoder keeps comments but not indentation, blank lines or line breaks, which would bury a
// small change in a large diff. The splicer compares the parsed tree with the edited one and rewrites
// only the lines of the entries that differ. Its caller checks the result, so it may be wrong on odd input.
type splicer struct {
	layout
	lines []string
}

// edit replaces the lines from from up to to, counted from 0.
type edit struct {
	from, to int
	text     string
}

// entry is a key and its value in a block mapping, or an item of a block sequence.
type entry struct {
	key, value *yaml.Node // key is nil in a sequence
	column     int        // of the key or the dash
	from, to   int        // its lines, without the comments and blank lines after it
	after      int        // where the next entry can go: past comments that are indented under this one
}

func splice(text string, source, edited *yaml.Node, l layout) (string, bool) {
	unterminated := !strings.HasSuffix(text, "\n")
	if unterminated {
		text += l.newline
	}
	s := splicer{layout: l, lines: slices.Collect(strings.Lines(text))}
	edits, ok := s.change(source, edited, len(s.lines))
	if !ok {
		return "", false
	}
	var out strings.Builder
	next := 0
	for _, e := range edits {
		if e.from < next {
			return "", false
		}
		out.WriteString(strings.Join(s.lines[next:e.from], "") + e.text)
		next = e.to
	}
	out.WriteString(strings.Join(s.lines[next:], ""))
	if unterminated {
		return strings.TrimSuffix(out.String(), l.newline), true
	}
	return out.String(), true
}

// change returns the edits, in order, that turn source into edited. Source ends before line limit.
// If it reports false, the entry that holds source has to be written anew.
func (s splicer) change(source, edited *yaml.Node, limit int) ([]edit, bool) {
	switch {
	case unchanged(source, edited):
		return nil, true
	case source.Kind != edited.Kind:
		return nil, false
	case source.Kind == yaml.ScalarNode:
		return s.changeScalar(source, edited)
	case source.Style&yaml.FlowStyle != 0 || len(source.Content) == 0 || len(edited.Content) == 0:
		return nil, false
	}
	entries, ok := s.entries(source, limit)
	switch {
	case !ok:
		return nil, false
	case source.Kind == yaml.MappingNode:
		return s.changeMapping(source, edited, entries)
	}
	return s.changeSequence(edited, entries)
}

// changeScalar swaps a value within its line, which keeps the comment beside it in place.
func (s splicer) changeScalar(source, edited *yaml.Node) ([]edit, bool) {
	before, ok := s.inline(source)
	after, alsoOK := s.inline(edited)
	if !ok || !alsoOK || source.Line > len(s.lines) || source.Column > len(s.lines[source.Line-1]) {
		return nil, false
	}
	line := s.lines[source.Line-1]
	rest, ok := strings.CutPrefix(line[source.Column-1:], before)
	return []edit{{source.Line - 1, source.Line, line[:source.Column-1] + after + rest}}, ok
}

func (s splicer) inline(n *yaml.Node) (string, bool) {
	text, err := s.encode(&yaml.Node{Kind: n.Kind, Style: n.Style, Tag: n.Tag, Value: n.Value}, 0)
	text = strings.TrimSuffix(text, s.newline)
	return text, err == nil && text != "" && !strings.Contains(text, "\n")
}

func (s splicer) changeMapping(source, edited *yaml.Node, entries []entry) ([]edit, bool) {
	var edits []edit
	for _, e := range entries {
		value := Get(edited, e.key.Value)
		if e.key.Tag == mergeTag || value != nil && Get(source, e.key.Value) != e.value {
			continue
		}
		changes, ok := s.changeEntry(e, value)
		if !ok {
			return nil, false
		}
		edits = append(edits, changes...)
	}
	// A key that came through a merge and was edited gets an entry of its own.
	before, _ := expand(source)
	last := entries[len(entries)-1]
	for pair := range slices.Chunk(edited.Content, 2) {
		if key := pair[0].Value; Get(source, key) != nil || Equal(Get(before, key), pair[1]) {
			continue
		}
		text, ok := s.write(pair[0], pair[1], last.column)
		if !ok {
			return nil, false
		}
		edits = append(edits, edit{last.after, last.after, text})
	}
	return edits, true
}

// changeSequence pairs items by their position in the file, which new items lack.
func (s splicer) changeSequence(edited *yaml.Node, entries []entry) ([]edit, bool) {
	var edits []edit
	items, at := edited.Content, entries[0].from
	for i := 0; i < len(entries) || len(items) > 0; {
		if len(items) > 0 && (items[0].Line == 0 || i == len(entries)) {
			text, ok := s.write(nil, items[0], entries[0].column)
			if !ok {
				return nil, false
			}
			edits, items = append(edits, edit{at, at, text}), items[1:]
			continue
		}
		e, item := entries[i], (*yaml.Node)(nil)
		if len(items) > 0 && items[0].Line == e.value.Line && items[0].Column == e.value.Column {
			item, items = items[0], items[1:]
		}
		changes, ok := s.changeEntry(e, item)
		if !ok {
			return nil, false
		}
		edits, at, i = append(edits, changes...), e.after, i+1
	}
	return edits, true
}

// changeEntry gives e a value, or removes it if value is nil.
func (s splicer) changeEntry(e entry, value *yaml.Node) ([]edit, bool) {
	prefix := s.lines[e.from][:e.column]
	if value == nil {
		// The first key of an item shares its line with the dash.
		return []edit{{from: e.from, to: e.to}}, strings.TrimSpace(prefix) == ""
	}
	if edits, ok := s.change(e.value, value, e.after); ok {
		return edits, true
	}
	text, ok := s.write(e.key, value, e.column)
	if !ok {
		return nil, false
	}
	return []edit{{e.from, e.to, prefix + text[e.column:]}}, true
}

// write encodes an entry without the comments above and below it, whose lines stay in the file.
func (s splicer) write(key, value *yaml.Node, column int) (string, bool) {
	holder := NewSequence(value)
	if key != nil {
		holder = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{key, value}}
	}
	holder, err := expand(holder)
	if err != nil {
		return "", false
	}
	holder.Content[0].HeadComment = ""
	for n := holder; len(n.Content) > 0; n = n.Content[len(n.Content)-1] {
		n.Content[len(n.Content)-1].FootComment = ""
		if n.Kind == yaml.MappingNode {
			n.Content[len(n.Content)-2].FootComment = ""
		}
	}
	text, err := s.encode(holder, column)
	return text, err == nil && len(text) > column
}

// entries finds the lines of each entry. The parser tells only where nodes start.
func (s splicer) entries(n *yaml.Node, limit int) ([]entry, bool) {
	var entries []entry
	if n.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(n.Content, 2) {
			entries = append(entries, entry{key: pair[0], value: pair[1], from: pair[0].Line - 1, column: pair[0].Column - 1})
		}
	} else {
		for _, item := range n.Content {
			line, column := s.dashBefore(item)
			entries = append(entries, entry{value: item, from: line, column: column})
		}
	}
	for i := len(entries) - 1; i >= 0; i-- {
		e := &entries[i]
		if e.from < 0 || e.from >= limit || e.column < 0 || e.column >= len(s.lines[e.from]) {
			return nil, false
		}
		for e.to = limit; e.to > e.from+1 && noContent.MatchString(s.lines[e.to-1]); {
			e.to--
		}
		for e.after = e.to; e.after < limit && strings.Index(s.lines[e.after], "#") > e.column; {
			e.after++
		}
		limit = e.from
	}
	return entries, true
}

func (s splicer) dashBefore(item *yaml.Node) (line, column int) {
	for line = item.Line - 1; line >= 0 && line < len(s.lines); line-- {
		text := s.lines[line]
		if line == item.Line-1 {
			text = text[:min(item.Column-1, len(text))]
		}
		text, _, _ = strings.Cut(text, "#")
		if column = strings.LastIndex(text, "-"); column >= 0 {
			return line, column
		}
	}
	return -1, -1
}
