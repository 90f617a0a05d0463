package manifest

import (
	"encoding/json"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"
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
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == yaml.NodeTagNull }

// NewNull returns a null.
func NewNull() *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagNull, Value: "null"}
}

// NewMapping returns an empty mapping.
func NewMapping() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode} }

// NewSequence returns a sequence of items.
func NewSequence(items ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Content: items}
}

// NewString returns a scalar that Kubernetes reads as a string. It reads YAML 1.1, where "no" and "on" are booleans.
func NewString(value string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagString, Value: value}
	if len(value) <= len("yes") && yaml.IsValueNonString(value) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

// NewNode returns v as a tree, by way of its JSON encoding and so in the order of its fields.
func NewNode(v any) (*yaml.Node, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	parsed, err := yaml.Parse(string(data))
	if err != nil {
		return nil, err
	}
	return inBlockStyle(parsed.YNode()), nil
}

func inBlockStyle(n *yaml.Node) *yaml.Node {
	if n.Tag == yaml.NodeTagString {
		return NewString(n.Value)
	}
	n.Style = 0
	for i, child := range n.Content {
		n.Content[i] = inBlockStyle(child)
	}
	return n
}

// Equal reports whether two nodes without aliases hold the same data in the same order.
func Equal(a, b *yaml.Node) bool {
	return a.ShortTag() == b.ShortTag() && (a.Value == b.Value || IsNull(a)) && slices.EqualFunc(a.Content, b.Content, Equal)
}
