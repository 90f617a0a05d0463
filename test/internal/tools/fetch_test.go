package tools

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

const script = "#!/bin/sh\necho it runs\n"

func newTestFinder(t *testing.T, d download) *Finder {
	t.Helper()
	return &Finder{cache: t.TempDir(), catalog: map[string]download{"etcd": d}, progress: io.Discard}
}

func archiveOf(t *testing.T, files fstest.MapFS) []byte {
	t.Helper()
	var buffer bytes.Buffer
	compressor := gzip.NewWriter(&buffer)
	archive := tar.NewWriter(compressor)
	for _, err := range []error{archive.AddFS(files), archive.Close(), compressor.Close()} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return buffer.Bytes()
}

func assertRuns(t *testing.T, f *Finder) {
	t.Helper()
	path, err := f.resolve(t.Context(), "etcd")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := output(t.Context(), "", path); err != nil || got != "it runs" {
		t.Errorf("%s printed %q, %v", path, got, err)
	}
}

func TestReleaseIsCheckedUnpackedAndCached(t *testing.T) {
	archive := archiveOf(t, fstest.MapFS{"a/etcd/README": {}, "b/etcdctl": {}, "c/etcd": {Data: []byte(script)}})
	empty := archiveOf(t, fstest.MapFS{"README": {}})
	files := fstest.MapFS{
		"etcd":         {Data: []byte(script)},
		"etcd.sha256":  {Data: fmt.Appendf(nil, "%x\n", sha256.Sum256([]byte(script)))},
		"etcd.tar.gz":  {Data: archive},
		"empty.tar.gz": {Data: empty},
		"SHA256SUMS":   {Data: fmt.Appendf(nil, "%x  empty.tar.gz\n%x  etcd.tar.gz\n", sha256.Sum256(empty), sha256.Sum256(archive))},
	}
	for name, test := range map[string]struct{ release, checksums, wantErr string }{
		"program":         {"etcd", "etcd.sha256", ""},
		"archive":         {"etcd.tar.gz", "SHA256SUMS", ""},
		"wrong checksum":  {"etcd.tar.gz", "etcd.sha256", "has the SHA-256"},
		"not listed":      {"etcd", "SHA256SUMS", "has the SHA-256"},
		"no checksums":    {"etcd", "missing", "404"},
		"not in the file": {"empty.tar.gz", "SHA256SUMS", "find etcd in"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.FileServerFS(files))
			defer server.Close()
			f := newTestFinder(t, download{release: server.URL + "/" + test.release, checksums: server.URL + "/" + test.checksums})
			if test.wantErr == "" {
				assertRuns(t, f)
				server.Close()
				assertRuns(t, f)
				return
			}
			_, err := f.resolve(t.Context(), "etcd")
			if err == nil || !strings.Contains(err.Error(), test.wantErr) || !strings.Contains(err.Error(), FoldersEnv) {
				t.Errorf("error = %v, want %q and the way out", err, test.wantErr)
			}
			if left, _ := filepath.Glob(filepath.Join(f.cache, "*", "*")); len(left) > 0 {
				t.Errorf("a failed download left %v", left)
			}
		})
	}
}

func TestFailingCondaFallsBackToTheRelease(t *testing.T) {
	bin := t.TempDir()
	if err := writeProgram(filepath.Join(bin, "mamba"), strings.NewReader("#!/bin/sh\n: > $0.ran\nexit 1\n")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin)
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"etcd": {Data: []byte(script)}, "sum": {Data: fmt.Appendf(nil, "%x", sha256.Sum256([]byte(script)))},
	}))
	defer server.Close()

	assertRuns(t, newTestFinder(t, download{conda: "etcd", release: server.URL + "/etcd", checksums: server.URL + "/sum"}))

	if _, err := os.Stat(filepath.Join(bin, "mamba.ran")); err != nil {
		t.Errorf("mamba was not tried first: %v", err)
	}
}

func TestNamedFolderWins(t *testing.T) {
	f := newTestFinder(t, download{})
	f.folders = []string{t.TempDir(), t.TempDir()}
	if err := writeProgram(filepath.Join(f.folders[1], "etcd"), strings.NewReader(script)); err != nil {
		t.Fatal(err)
	}
	assertRuns(t, f)

	f.folders[0] += "-misspelt"
	if _, err := f.resolve(t.Context(), "etcd"); err == nil || !strings.Contains(err.Error(), "misspelt") {
		t.Errorf("error = %v, want the missing folder named", err)
	}
}
