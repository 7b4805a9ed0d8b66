package console

import (
	"runtime/debug"
	"strings"
	"testing"
)

func TestABuildIsDescribedFromWhatTheToolchainRecorded(t *testing.T) {
	b := describeBuild(&debug.BuildInfo{Main: debug.Module{Version: "v1.2.3"}, Settings: []debug.BuildSetting{{Key: "-tags", Value: "llamacpp"}}})
	if got := b.String(); !strings.HasPrefix(got, "v1.2.3 (go") || !strings.HasSuffix(got, ", llamacpp)") {
		t.Errorf("got %q", got)
	}
	if b := describeBuild(&debug.BuildInfo{}); b.Version != "(devel)" || b.Tags == nil {
		t.Errorf("got %#v", b)
	}
}
