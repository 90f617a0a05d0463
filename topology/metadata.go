package topology

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KeyPrefix starts every class key and annotation of ours.
const KeyPrefix = "zonekeeper/"

// FieldManager is the name under which the API server notes what the sidecar writes.
const FieldManager = "csi-zonekeeper"

// ours returns the entries that start with KeyPrefix, or nil.
func ours(entries map[string]string) map[string]string {
	var kept map[string]string
	for key, value := range entries {
		if strings.HasPrefix(key, KeyPrefix) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = value
		}
	}
	return kept
}

// oursBounded is ours for a claim. Of a flood of annotations it keeps only those that decide the claim's zone.
func oursBounded(annotations map[string]string) map[string]string {
	const most = 16
	all := ours(annotations)
	var kept map[string]string
	for key, value := range all {
		if len(all) <= most || slices.Contains([]string{"zone", "pinned", "resumed"}, key[len(KeyPrefix):]) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = bounded(value)
		}
	}
	return kept
}

// bounded cuts short a name whose length the API does not check. What it cuts is too long to name anything, and stays so.
func bounded(name string) string {
	const longest = 256
	if len(name) <= longest {
		return name
	}
	return strings.ToValidUTF8(name[:longest], "") + "..." // A new string, so that the long one can be freed.
}

// managersOf returns the field managers that have set a field or an annotation of this name.
func managersOf(meta *metav1.ObjectMeta, field string) []string {
	var managers []string
	key := []byte(`"f:` + field + `"`)
	for _, entry := range meta.ManagedFields {
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), key) {
			managers = append(managers, entry.Manager)
		}
	}
	return managers
}
