package tools

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"time"
)

const downloadTimeout = 15 * time.Minute

func (d download) fromRelease(ctx context.Context, dir, program string) (string, error) {
	checksums, err := get(ctx, d.checksums)
	if err != nil {
		return "", err
	}
	file, err := get(ctx, d.release)
	if err != nil {
		return "", err
	}
	if got, want := fmt.Sprintf("%x", sha256.Sum256(file)), checksumOf(path.Base(d.release), string(checksums)); got != want {
		return "", fmt.Errorf("%s has the SHA-256 %s, but %s gives %q", d.release, got, d.checksums, want)
	}
	var content io.Reader = bytes.NewReader(file)
	if strings.HasSuffix(d.release, ".tar.gz") {
		if content, err = member(content, program); err != nil {
			return "", fmt.Errorf("find %s in %s: %w", program, d.release, err)
		}
	}
	installed := filepath.Join(dir, program)
	return installed, writeProgram(installed, content)
}

// checksumOf reads sha256sum's output, or a file that holds one checksum and no name.
func checksumOf(name, checksums string) string {
	if fields := strings.Fields(checksums); len(fields) == 1 {
		return fields[0]
	}
	for line := range strings.Lines(checksums) {
		if fields := strings.Fields(line); len(fields) == 2 && strings.TrimPrefix(fields[1], "*") == name {
			return fields[0]
		}
	}
	return ""
}

func member(compressed io.Reader, name string) (io.Reader, error) {
	plain, err := gzip.NewReader(compressed)
	if err != nil {
		return nil, err
	}
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if err != nil {
			return nil, err
		}
		if header.Typeflag == tar.TypeReg && path.Base(header.Name) == name {
			return archive, nil
		}
	}
}

func get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Client{Timeout: downloadTimeout}).Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
