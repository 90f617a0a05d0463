package manifest

import (
	"errors"
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	// Bounds on what aliases may unfold to. They also stop an alias that contains itself.
	maxDepth        = 1000
	maxAliasedNodes = 100_000

	nullTag, stringTag, mergeTag = "!!null", "!!str", "!!merge"
)

// Get follows keys through nested mappings. It returns nil where one is missing.
func Get(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		i := keyIndex(n, key)
		if i < 0 {
			return nil
		}
		n = n.Content[i+1]
	}
	return n
}

// Text returns the scalar at keys, or "" if there is none.
func Text(n *yaml.Node, keys ...string) string {
	if n = Get(n, keys...); n == nil || n.Kind != yaml.ScalarNode || IsNull(n) {
		return ""
	}
	return n.Value
}

// Items returns the items of the sequence at keys, or nil if there is none.
func Items(n *yaml.Node, keys ...string) []*yaml.Node {
	if n = Get(n, keys...); n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return n.Content
}

// Set gives a key of a mapping a value. A new key goes last.
func Set(mapping *yaml.Node, key string, value *yaml.Node) {
	if i := keyIndex(mapping, key); i >= 0 {
		mapping.Content[i+1] = value
		return
	}
	mapping.Content = append(mapping.Content, NewString(key), value)
}

// Delete removes a key from a mapping.
func Delete(mapping *yaml.Node, key string) {
	if i := keyIndex(mapping, key); i >= 0 {
		mapping.Content = slices.Delete(mapping.Content, i, i+2)
	}
}

// keyIndex finds the last entry for key, which is the one that Kubernetes reads.
func keyIndex(n *yaml.Node, key string) int {
	if n == nil || n.Kind != yaml.MappingNode {
		return -1
	}
	for i := len(n.Content) - 2; i >= 0; i -= 2 {
		if n.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// IsNull reports whether n is an explicit or empty null.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == nullTag }

// NewNull returns an empty value.
func NewNull() *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag} }

// NewMapping returns an empty mapping.
func NewMapping() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode} }

// NewSequence returns a sequence of items.
func NewSequence(items ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Content: items}
}

// NewString returns a scalar that Kubernetes reads as a string.
func NewString(value string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: stringTag, Value: value}
	switch value {
	case "y", "Y", "yes", "Yes", "YES", "n", "N", "no", "No", "NO", "on", "On", "ON", "off", "Off", "OFF":
		n.Style = yaml.DoubleQuotedStyle // Kubernetes reads YAML 1.1, where these are booleans.
	}
	return n
}

// Equal reports whether two nodes without aliases hold the same data, in any order of keys.
func Equal(a, b *yaml.Node) bool {
	switch {
	case a == nil || b == nil:
		return a == b
	case a.Kind != b.Kind || len(a.Content) != len(b.Content):
		return false
	case a.Kind == yaml.ScalarNode:
		return a.ShortTag() == b.ShortTag() && (a.Value == b.Value || IsNull(a))
	case a.Kind == yaml.SequenceNode:
		return slices.EqualFunc(a.Content, b.Content, Equal)
	}
	for i := 0; i < len(a.Content); i += 2 {
		other := b.Content[i+1]
		if key := a.Content[i].Value; key != b.Content[i].Value {
			other = Get(b, key)
		}
		if !Equal(a.Content[i+1], other) {
			return false
		}
	}
	return true
}

// unchanged reports whether edited still says what source does.
func unchanged(source, edited *yaml.Node) bool {
	before, err := expand(source)
	return err == nil && Equal(before, edited)
}

// expand copies n, replacing aliases and merge keys by what they stand for and dropping keys that
// a later one overrides. Each copy keeps the position of the node that it came from.
func expand(n *yaml.Node) (*yaml.Node, error) {
	var e expander
	out := e.copy(n, 0, false)
	if e.overflow {
		return nil, errors.New("nested too deeply, or its aliases unfold without end")
	}
	return out, nil
}

type expander struct {
	aliased  int
	overflow bool
}

func (e *expander) copy(n *yaml.Node, depth int, inAlias bool) *yaml.Node {
	if inAlias {
		e.aliased++
	}
	if e.overflow = e.overflow || depth > maxDepth || e.aliased > maxAliasedNodes; e.overflow {
		return NewNull()
	}
	if n.Kind == yaml.AliasNode {
		out := e.copy(n.Alias, depth+1, true)
		out.Line, out.Column = n.Line, n.Column
		out.HeadComment, out.LineComment, out.FootComment = n.HeadComment, n.LineComment, n.FootComment
		return out
	}
	out := *n
	out.Anchor, out.Content = "", make([]*yaml.Node, len(n.Content))
	for i, child := range n.Content {
		out.Content[i] = e.copy(child, depth+1, inAlias)
	}
	if n.Kind == yaml.MappingNode {
		out.Content = mergeEntries(out.Content)
	}
	return &out
}

func mergeEntries(entries []*yaml.Node) []*yaml.Node {
	var out, bases []*yaml.Node
	index := make(map[string]int, len(entries)/2)
	for entry := range slices.Chunk(entries, 2) {
		switch at, seen := index[entry[0].Value]; {
		case entry[0].Tag == mergeTag && entry[1].Kind == yaml.SequenceNode:
			bases = append(bases, entry[1].Content...)
		case entry[0].Tag == mergeTag:
			bases = append(bases, entry[1])
		case seen:
			copy(out[at:], entry)
		default:
			index[entry[0].Value] = len(out)
			out = append(out, entry...)
		}
	}
	for _, base := range bases {
		if base.Kind != yaml.MappingNode {
			continue
		}
		for entry := range slices.Chunk(base.Content, 2) {
			if _, seen := index[entry[0].Value]; !seen {
				index[entry[0].Value] = len(out)
				out = append(out, entry...)
			}
		}
	}
	return out
}
