package inventory

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/textfile"
)

const (
	// maxInput allows 21 KiB for each pod of a 150,000-pod cluster, the largest that Kubernetes supports.
	maxInput int64 = 3 << 30
	// maxDocument bounds the YAML that is parsed in one piece, which takes many times its size in memory.
	maxDocument = 32 << 20
	maxDepth    = 200
)

// FromFiles reads saved kubectl output. A path is a file, a folder, or "-" for stdin. Of two objects with the same
// name, the later one counts.
func FromFiles(paths []string, stdin io.Reader) (*Inventory, error) {
	files, err := expand(paths)
	if err != nil {
		return nil, err
	}
	var all []entry
	left := maxInput
	for _, file := range files {
		text, err := textfile.ReadFile(file, stdin, left)
		if err != nil {
			return nil, err
		}
		left -= int64(len(text))
		entries, err := parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", textfile.Name(file), err)
		}
		all = append(all, entries...)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("found no nodes, pods or volumes in %s: save them with `%s`", textfile.Name(strings.Join(paths, ", ")), DumpCommand)
	}
	return collect(all), nil
}

// expand replaces folders with the YAML and JSON files below them, and refuses too much before any of it is read.
func expand(paths []string) ([]string, error) {
	var (
		files []string
		total int64
	)
	for _, path := range paths {
		found, err := filesAt(path)
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			total += info.Size()
		}
		if total > maxInput {
			return nil, fmt.Errorf("%s: the input is larger than the limit of %d GiB: pass only the kinds that are needed", file, maxInput>>30)
		}
	}
	return files, nil
}

func filesAt(path string) ([]string, error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return []string{path}, nil //nolint:nilerr // Reading the file reports it.
	}
	var files []string
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			files = append(files, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s: the folder has no .yaml, .yml or .json file", path)
	}
	return files, err
}

func collect(entries []entry) *Inventory {
	inv := &Inventory{Missing: map[Kind]string{}}
	for _, r := range resources() {
		inv.Missing[r.kind] = "none in the dump"
	}
	type identity struct {
		kind            Kind
		namespace, name string
	}
	positions := make(map[identity]int, len(entries))
	for _, e := range entries {
		delete(inv.Missing, e.kind)
		if e.object == nil {
			continue
		}
		id := identity{e.kind, e.object.GetNamespace(), e.object.GetName()}
		if i, seen := positions[id]; seen {
			inv.Objects[i] = e.object
			continue
		}
		positions[id] = len(inv.Objects)
		inv.Objects = append(inv.Objects, e.object)
	}
	inv.Now = latestMoment(inv.Objects)
	return inv
}
