package realnodes

import (
	"strings"
	"testing"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/journal"
)

func TestCompareFindsLostRecordsAndTwoWriters(t *testing.T) {
	synced := []journal.Entry{{Record: "old 1"}, {Record: "old 2"}, {Record: "new 1"}}
	for log, want := range map[string]string{
		"old 1\nold 2\nnew 1\n":        "",
		"old 1\nold 2\nold 3\nnew 1\n": "", // The power went before old 3 was confirmed.
		"old 1\nnew 1\n":               `"old 2" was synced`,
		"new 1\n":                      `"old 1" was synced`,
		"old 1\nnew 1\nold 2\n":        "old wrote after new",
	} {
		if err := compare(synced, log); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("for the log %q got %v, want %q", log, err, want)
		}
	}
}

func TestAnOrdinaryProcessIsNotContained(t *testing.T) {
	if err := checkContained(); err == nil || !strings.Contains(err.Error(), "not contained") {
		t.Errorf("got %v", err)
	}
}
