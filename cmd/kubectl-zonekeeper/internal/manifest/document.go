package manifest

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	documentStart = regexp.MustCompile(`^---(\s|$)`)
	documentEnd   = regexp.MustCompile(`^\.\.\.(\s|$)`)
	// noContent matches blank lines, comments, directives and bare document markers.
	noContent = regexp.MustCompile(`^(%.*|(---|\.\.\.)?\s*(#.*)?)\s*$`)
)

// document is one part of a stream. The texts of all parts add up to the file.
type document struct {
	text   string     // empty for an appended document
	source *yaml.Node // the document node that text parses to
	root   *yaml.Node // the copy that callers edit; nil for an empty document

	linesBefore int
}

func parseYAML(text string) ([]*document, error) {
	var documents []*document
	linesBefore := 0
	for _, part := range split(text) {
		d, err := parseDocument(part)
		if err != nil {
			// Parse again in place, so that the error counts lines from the start of the file.
			part = strings.Repeat("\n", linesBefore) + part
			_, err = parseDocument(part)
			return nil, fmt.Errorf("the document at line %d: %w%s", linesBefore+1, err, likelyCause(part))
		}
		d.linesBefore = linesBefore
		documents = append(documents, d)
		linesBefore += strings.Count(part, "\n")
	}
	return documents, nil
}

// likelyCause looks for what the parser's errors do not name, and the eye does not always see.
func likelyCause(text string) string {
	for _, suspect := range []struct{ pattern, advice string }{
		{"(?m)^```", "is a Markdown fence: remove it"},
		{`(?m)^ *\t\s*[^\s#]`, "is indented with a tab: YAML takes only spaces"},
		{`(?m)^[^#\n]*\x{a0}`, "has a no-break space, as from a web page: make it a plain one"},
		{`(?m)^(<{7}|>{7}) `, "is a merge conflict's marker: resolve the conflict"},
		{`(?m)^[^#\n]*\{\{`, "looks like a template: render it first"},
	} {
		if at := regexp.MustCompile(suspect.pattern).FindStringIndex(text); at != nil {
			return fmt.Sprintf("; line %d %s", strings.Count(text[:at[0]], "\n")+1, suspect.advice)
		}
	}
	return ""
}

func split(text string) []string {
	var parts []string
	start, offset, ended := 0, 0, false
	for line := range strings.Lines(text) {
		if offset > 0 && (ended || documentStart.MatchString(line)) {
			parts = append(parts, text[start:offset])
			start = offset
		}
		ended = documentEnd.MatchString(line)
		offset += len(line)
	}
	return append(parts, text[start:])
}

func parseDocument(text string) (*document, error) {
	d := &document{text: text}
	if !hasContent(text) {
		return d, nil
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	d.source = new(yaml.Node)
	if err := decoder.Decode(d.source); errors.Is(err, io.EOF) {
		return &document{text: text}, nil
	} else if err != nil {
		return nil, err
	}
	// Writing the document back must not drop what follows it.
	if err := decoder.Decode(new(yaml.Node)); err == nil {
		return nil, errors.New("two documents with no line of --- between them")
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	var err error
	d.root, err = expand(d.source.Content[0])
	return d, err
}

func hasContent(text string) bool {
	for line := range strings.Lines(text) {
		if !noContent.MatchString(line) {
			return true
		}
	}
	return false
}

// renderYAML rewrites only the lines that changed. Where that does not read back as the edited
// object, say because an alias shares an edited node, it encodes the whole document anew.
func (d *document) renderYAML(newline string) (string, error) {
	layout := layout{newline: newline}
	whole := &yaml.Node{Kind: yaml.DocumentNode}
	if d.source != nil {
		layout.compact = compactVotes(d.source) > 0
		if text, ok := splice(d.text, d.source.Content[0], d.root, layout); ok && d.saidBy(text) {
			return text, nil
		}
		*whole = *d.source
	}
	if d.root.Style&yaml.FlowStyle != 0 {
		unflow(d.root)
	}
	whole.Content = []*yaml.Node{d.root}
	text, err := layout.encode(whole, 0)
	if d.source == nil || documentStart.MatchString(d.text) {
		text = "---" + newline + text
	}
	if err == nil && !d.saidBy(text) {
		err = fmt.Errorf("the document at line %d would not read back as it should: convert it to JSON first", d.linesBefore+1)
	}
	return text, err
}

func (d *document) saidBy(text string) bool {
	again, err := parseDocument(text)
	return err == nil && Equal(again.root, d.root)
}

// unflow keeps a document that is written in braces from being encoded on one line.
func unflow(n *yaml.Node) {
	n.Style &^= yaml.FlowStyle
	for _, child := range n.Content {
		unflow(child)
	}
}

// layout is how a document's author writes YAML.
type layout struct {
	newline string
	compact bool // dashes stand in their key's column
}

func (l layout) encode(n *yaml.Node, indent int) (string, error) {
	suitEncoder(n, false)
	var encoded, out strings.Builder
	encoder := yaml.NewEncoder(&encoded)
	encoder.SetIndent(2)
	if l.compact {
		encoder.CompactSeqIndent()
	}
	if err := errors.Join(encoder.Encode(n), encoder.Close()); err != nil {
		return "", err
	}
	for line := range strings.Lines(encoded.String()) {
		if line = strings.TrimRight(line, "\r\n"); line != "" {
			out.WriteString(strings.Repeat(" ", indent) + line)
		}
		out.WriteString(l.newline)
	}
	return out.String(), nil
}

// suitEncoder works around two losses: in braces the encoder writes an empty null as an empty string,
// and it drops the comment beside a collection that it writes as a block.
func suitEncoder(n *yaml.Node, inFlow bool) {
	inFlow = inFlow || n.Style&yaml.FlowStyle != 0
	for i, child := range n.Content {
		switch block := !inFlow && len(child.Content) > 0 && child.Style&yaml.FlowStyle == 0; {
		case inFlow && IsNull(child) && child.Value == "":
			child.Value = "null"
		case block && child.LineComment != "" && n.Kind == yaml.MappingNode && i%2 == 1:
			n.Content[i-1].LineComment, child.LineComment = child.LineComment, ""
		case block && child.LineComment != "":
			child.HeadComment, child.LineComment = strings.TrimSpace(child.HeadComment+"\n"+child.LineComment), ""
		}
		suitEncoder(child, inFlow)
	}
}

// compactVotes is positive if most of the block sequences under n are compact.
func compactVotes(n *yaml.Node) int {
	votes := 0
	for i, child := range n.Content {
		votes += compactVotes(child)
		if n.Kind != yaml.MappingNode || i%2 == 0 || child.Kind != yaml.SequenceNode || child.Style&yaml.FlowStyle != 0 {
			continue
		}
		if child.Column == n.Content[i-1].Column {
			votes++
		} else {
			votes--
		}
	}
	return votes
}
