// Package e2e tests csi-zonekeeper on a real control plane. docs/testing.md says how to write a test.
package e2e

import (
	"fmt"
	"os"
	"testing"

	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

var bed *testbed.Bed // Set once, before any test runs.

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{}) // watches complain whenever a test kills an API server
	var err error
	if bed, err = testbed.New(os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
	if err := bed.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}
