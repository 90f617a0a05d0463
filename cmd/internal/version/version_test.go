package version

import (
	"runtime/debug"
	"testing"
)

func TestFromBuild(t *testing.T) {
	commit := debug.BuildSetting{Key: "vcs.revision", Value: "0123456789abcdef0123"}
	untagged := debug.Module{Version: "(devel)"}
	for want, info := range map[string]debug.BuildInfo{
		"v1.2.3":                   {Main: debug.Module{Version: "v1.2.3"}, Settings: []debug.BuildSetting{commit}},
		"devel":                    {Main: untagged},
		"devel-0123456789ab":       {Main: untagged, Settings: []debug.BuildSetting{commit, {Key: "vcs.modified", Value: "false"}}},
		"devel-0123456789ab-dirty": {Settings: []debug.BuildSetting{{Key: "vcs.modified", Value: "true"}, commit}},
	} {
		if got := fromBuild(&info); got != want {
			t.Errorf("version = %q, want %q", got, want)
		}
	}
}
