package console

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strings"
)

// A Build is what the Go toolchain recorded in a binary, which it does for `go install` and for a release alike.
type Build struct {
	// Version is a tag, a pseudo-version that names a commit, or "(devel)" if the toolchain was told of neither.
	Version  string   `json:"version"`
	Go       string   `json:"go"`
	Platform string   `json:"platform"`
	Tags     []string `json:"tags"`
}

// ThisBuild describes the running binary.
func ThisBuild() Build {
	info, _ := debug.ReadBuildInfo()
	return describeBuild(cmp.Or(info, &debug.BuildInfo{}))
}

func describeBuild(info *debug.BuildInfo) Build {
	b := Build{Version: cmp.Or(info.Main.Version, "(devel)"), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Tags: []string{}}
	for _, setting := range info.Settings {
		if setting.Key == "-tags" {
			b.Tags = strings.Split(setting.Value, ",")
		}
	}
	return b
}

func (b Build) String() string {
	return b.Version + " (" + strings.Join(append([]string{b.Go, b.Platform}, b.Tags...), ", ") + ")"
}
