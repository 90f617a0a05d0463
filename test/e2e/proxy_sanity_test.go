package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

func TestProxyGivesTheSameSanityResultsAsTheDriver(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Manual: true, SidecarArgs: []string{"--default-placement=pin"}})
	c := w.NewController()
	c.Driver.Machine = w.AddNodes("a1")[0].Name
	c.Start()

	direct, proxied := proxySanity(t, w, c.Driver.Socket), proxySanity(t, w, c.Socket)

	if !maps.Equal(direct, proxied) {
		t.Errorf("direct:\n%v\nproxied:\n%v", direct, proxied)
	}
	passed := 0
	for spec, state := range direct {
		if state == "passed" {
			passed++
		} else if state != "skipped" && state != "pending" {
			t.Errorf("%s: %s", spec, state)
		}
	}
	t.Logf("%d specs passed", passed)
	if passed < 30 {
		t.Errorf("only %d specs passed", passed)
	}
}

// proxySanity returns the state of each identity and controller spec of csi-test's sanity suite.
func proxySanity(t *testing.T, w *testbed.World, socket string) map[string]string {
	t.Helper()
	dir := t.TempDir()
	report := filepath.Join(dir, "report.json")
	result := w.Run(w.Command("csi-sanity", "--csi.endpoint="+socket, "--ginkgo.skip=Node Service", "--ginkgo.json-report="+report,
		"--csi.mountdir="+filepath.Join(dir, "mount"), "--csi.stagingdir="+filepath.Join(dir, "staging")))
	if result.Code != 0 {
		t.Errorf("csi-sanity on %s: %s", socket, result)
	}
	data, err := os.ReadFile(report)
	w.Must(err)
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts []string
			LeafNodeText, State     string
		}
	}
	w.Must(json.Unmarshal(data, &suites))
	states := map[string]string{}
	for _, spec := range suites[0].SpecReports {
		states[strings.Join(spec.ContainerHierarchyTexts, " ")+" "+spec.LeafNodeText] = spec.State
	}
	return states
}
