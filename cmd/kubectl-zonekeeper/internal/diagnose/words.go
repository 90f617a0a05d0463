package diagnose

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
)

// ref is an object as kubectl names it.
type ref struct{ kind, namespace, name string }

func (r ref) String() string { return r.kind + "/" + r.name }

func (r ref) finding(id ID, severity Severity, summary string) Finding {
	return Finding{ID: id, Severity: severity, Subject: r.String(), Namespace: r.namespace, Summary: summary}
}

// list joins names as a sentence does, and counts those past the first few.
func list(names []string) string {
	const most = 6
	switch n := len(names); {
	case n <= 1:
		return strings.Join(names, "")
	case n > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), n-most+1)
	default:
		return strings.Join(names[:n-1], ", ") + " and " + names[n-1]
	}
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func each[T any](values []T, name func(T) string) []string {
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = name(value)
	}
	return names
}

func (c *Cluster) age(since time.Time) string {
	elapsed := max(c.inventory.Now.Sub(since), 0)
	if elapsed >= 2*time.Minute {
		elapsed = elapsed.Round(time.Minute)
	}
	return duration.HumanDuration(elapsed)
}

// excerpt quotes a message from the cluster, cut to a length that leaves room for the rest.
func excerpt(message string) string {
	if _, description, found := strings.Cut(message, " desc = "); found && strings.HasPrefix(message, "rpc error: ") {
		message = description
	}
	return fmt.Sprintf(`"%.400s"`, strings.Join(strings.Fields(message), " "))
}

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
func (c *Cluster) kubectl(format string, values ...string) string {
	words := make([]any, len(values))
	for i, value := range values {
		words[i] = Quote(value)
	}
	return strings.Join(append([]string{"kubectl", fmt.Sprintf(format, words...)}, c.flags...), " ")
}

// on returns a command about one object, with the given arguments after its name.
func (c *Cluster) on(verb string, about ref, format string, values ...string) string {
	target := Quote(about.kind) + " " + Quote(about.name)
	if about.namespace != "" {
		target += " -n " + Quote(about.namespace)
	}
	return c.kubectl(strings.TrimSpace(verb+" "+strings.ReplaceAll(target, "%", "%%")+" "+format), values...)
}

// patch returns the command that sets the field at a dotted path. A nil value removes it.
func (c *Cluster) patch(about ref, path string, value any) string {
	body, err := json.Marshal(value)
	if err != nil {
		panic(err) // The values are API types.
	}
	keys := strings.Split(path, ".")
	return c.on("patch", about, "--type=merge -p %s", `{"`+strings.Join(keys, `":{"`)+`":`+string(body)+strings.Repeat("}", len(keys)))
}

func (c *Cluster) describe(about ref) Step {
	return Step{"Read its Events.", c.on("describe", about, "")}
}
