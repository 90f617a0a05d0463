package inject

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/manifest"
)

// variable matches Kubernetes' $(NAME) and, for scripts, the shell's ${NAME} and $NAME.
var variable = regexp.MustCompile(`\$(\([^()]*\)|\{\w+\}|\w+)`)

type container struct {
	node *yaml.Node
	role role

	Name       string `yaml:"name"`
	Image      string `yaml:"image"`
	WorkingDir string `yaml:"workingDir"`
	Env        []struct {
		Name      string `yaml:"name"`
		Value     string `yaml:"value"`
		ValueFrom any    `yaml:"valueFrom"`
	} `yaml:"env"`
	Mounts          []mount         `yaml:"volumeMounts"`
	SecurityContext securityContext `yaml:"securityContext"`

	// Read through flags, which edits them in place; here only so that decoding checks their shape.
	Command []string `yaml:"command"`
	Args    []string `yaml:"args"`
}

type mount struct {
	Volume      string `yaml:"name"`
	Path        string `yaml:"mountPath"`
	SubPath     string `yaml:"subPath"`
	SubPathExpr string `yaml:"subPathExpr"`
}

func (w *workload) newContainer(node *yaml.Node) (*container, error) {
	c := &container{node: node, role: noRole}
	if node.Kind != yaml.MappingNode {
		return c, errors.New("not a mapping")
	}
	return c, w.Decode(node, c)
}

// mountOf returns the innermost mount that holds a file, and the file's path within that mount.
func (c *container) mountOf(file string) (found mount, inside string, ok bool) {
	for _, m := range c.Mounts {
		dir := strings.TrimSuffix(path.Join("/", m.Path), "/") + "/"
		if rest, holds := strings.CutPrefix(file+"/", dir); holds && (!ok || len(rest) <= len(inside)) {
			found, inside, ok = m, strings.TrimSuffix(rest, "/"), true
		}
	}
	return found, inside, ok
}

func (c *container) mounts(volume string) bool {
	return slices.ContainsFunc(c.Mounts, func(m mount) bool { return m.Volume == volume })
}

// environment returns the variables whose values the manifest shows.
func (c *container) environment() map[string]string {
	const maxLength = 4096 // Variables that repeat each other grow exponentially.
	known := map[string]string{}
	for _, v := range c.Env {
		value, ok := substitute(v.Value, known, false)
		if known[v.Name] = value; !ok || v.ValueFrom != nil || len(value) > maxLength {
			delete(known, v.Name)
		}
	}
	return known
}

// substitute fills in variables, and reports whether it knew them all.
func substitute(text string, known map[string]string, shell bool) (string, bool) {
	text = variable.ReplaceAllStringFunc(text, func(reference string) string {
		if value, ok := known[strings.Trim(reference, "$(){}")]; ok && (shell || reference[1] == '(') {
			return value
		}
		return reference
	})
	return text, !strings.ContainsAny(text, "$`")
}

// words returns the command line.
func (c *container) words() []*yaml.Node {
	return slices.Concat(manifest.Items(c.node, "command"), manifest.Items(c.node, "args"))
}
