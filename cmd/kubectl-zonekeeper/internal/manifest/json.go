package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var firstIndent = regexp.MustCompile(`\n([ \t]*)\S`)

// NewNode returns v as a tree, by way of its JSON encoding and so in the order of its fields.
func NewNode(v any) (*yaml.Node, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return decodeJSON(data)
}

// parseJSON reports false for text that is not JSON. The YAML parser takes most JSON, but neither
// a series of values nor escaped surrogate pairs.
func parseJSON(text string) ([]*document, bool) {
	if start := strings.TrimSpace(text); !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return nil, false
	}
	var documents []*document
	decoder := json.NewDecoder(strings.NewReader(text))
	for start := int64(0); ; start = decoder.InputOffset() {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return append(documents, &document{text: text[start:]}), errors.Is(err, io.EOF)
		}
		source, err := decodeJSON(value)
		if err != nil {
			return nil, false
		}
		root, err := expand(source)
		if err != nil {
			return nil, false
		}
		documents = append(documents, &document{
			text:   text[start:decoder.InputOffset()],
			source: &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{source}},
			root:   root,
		})
	}
}

func decodeJSON(data []byte) (*yaml.Node, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decodeValue(decoder)
}

func decodeValue(decoder *json.Decoder) (*yaml.Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case nil:
		return NewNull(), nil
	case string:
		return NewString(token), nil
	case bool:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: strconv.FormatBool(token)}, nil
	case json.Number:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: token.String()}, nil
	}
	n := NewSequence()
	if token == json.Delim('{') {
		n = NewMapping()
	}
	for decoder.More() {
		child, err := decodeValue(decoder)
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, child)
	}
	_, err = decoder.Token()
	return n, err
}

// renderJSON keeps the order of keys and the width of indentation.
func (d *document) renderJSON(newline string) (string, error) {
	var compact, out bytes.Buffer
	if err := encodeJSON(&compact, d.root); err != nil {
		return "", err
	}
	value := strings.TrimSpace(d.text)
	var err error
	if indent := firstIndent.FindStringSubmatch(value); indent != nil {
		err = json.Indent(&out, compact.Bytes(), "", indent[1])
	} else {
		err = json.Compact(&out, compact.Bytes())
	}
	return strings.TrimSuffix(d.text, value) + strings.ReplaceAll(out.String(), "\n", newline), err
}

func encodeJSON(out *bytes.Buffer, n *yaml.Node) error {
	switch {
	case IsNull(n):
		out.WriteString("null")
		return nil
	case n.Kind == yaml.ScalarNode && n.Tag == stringTag:
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(n.Value)
	case n.Kind == yaml.ScalarNode:
		out.WriteString(n.Value)
		return nil
	}
	brackets, separators := "[]", ",,"
	if n.Kind == yaml.MappingNode {
		brackets, separators = "{}", ",:"
	}
	out.WriteByte(brackets[0])
	for i, child := range n.Content {
		if i > 0 {
			out.WriteByte(separators[i%2])
		}
		if err := encodeJSON(out, child); err != nil {
			return err
		}
	}
	out.WriteByte(brackets[1])
	return nil
}
