package diagnose

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// shell writes commands. Its flags make them reach the cluster under diagnosis.
type shell struct{ flags []string }

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./][A-Za-z0-9_./:=@+,-]*$`)

// Quote makes one shell word of a value, and one that no command takes for a flag.
func Quote(value string) string {
	if plainWord.MatchString(value) {
		return value
	}
	if strings.HasPrefix(value, "-") {
		value = `\` + value // No valid name starts so.
	}
	return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
}

// kubectl returns a command for the cluster under diagnosis. Every value is quoted.
func (s shell) kubectl(format string, values ...string) string {
	words := make([]any, len(values))
	for i, value := range values {
		words[i] = Quote(value)
	}
	return strings.Join(append([]string{"kubectl", fmt.Sprintf(format, words...)}, s.flags...), " ")
}

// on returns a command about one object, with the given arguments after its name.
func (s shell) on(verb string, about ref, format string, values ...string) string {
	target := Quote(about.kind) + " " + Quote(about.name)
	if about.namespace != "" {
		target += " -n " + Quote(about.namespace)
	}
	return s.kubectl(strings.TrimSpace(verb+" "+strings.ReplaceAll(target, "%", "%%")+" "+format), values...)
}

// patch returns the command that sets the field at a dotted path. A nil value removes it.
func (s shell) patch(about ref, path string, value any) string {
	body, err := json.Marshal(value)
	if err != nil {
		panic(err) // The values are API types.
	}
	keys := strings.Split(path, ".")
	return s.on("patch", about, "--type=merge -p %s", `{"`+strings.Join(keys, `":{"`)+`":`+string(body)+strings.Repeat("}", len(keys)))
}

func (s shell) describe(about ref) Step {
	return Step{"Read its Events.", s.on("describe", about, "")}
}
