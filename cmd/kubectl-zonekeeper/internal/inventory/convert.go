package inventory

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// withoutBulk drops the blocks that make up much of a pod or node, and that nothing reads. Parsing them would take
// longer than the whole diagnosis.
func withoutBulk(text []byte) []byte {
	kept := make([]byte, 0, len(text))
	bulkIndent := -1
	for line := range bytes.Lines(text) {
		content := bytes.TrimLeft(line, " ")
		indent := len(line) - len(content)
		if bulkIndent >= 0 && (indent > bulkIndent || indent == bulkIndent && startsItem(content) || isBlank(content)) {
			continue
		}
		bulkIndent = -1
		key, _ := bytes.CutPrefix(content, []byte("- "))
		switch string(bytes.TrimRight(key, "\r\n")) {
		case "managedFields:", "livenessProbe:", "readinessProbe:", "startupProbe:", "projected:", "images:":
			bulkIndent = len(line) - len(key)
		}
		kept = append(kept, line...)
	}
	return kept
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
