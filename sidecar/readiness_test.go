package sidecar

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/version"
)

func TestUnattendedFailoverRefusesOldReleases(t *testing.T) {
	for release, supported := range map[string]bool{"v1.24.17": false, "v1.25.0-eks-49d8fe8": true, "v1.34.3+k3s1": true, "unknown": false} {
		running, _ := version.ParseGeneric(release)
		if err := supportsUnattended(running); (err == nil) != supported {
			t.Errorf("%s: %v", release, err)
		}
	}
}
