package console

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
)

func TestMainReportsAnErrorOnceAndSafely(t *testing.T) {
	for args, want := range map[string]string{
		"":       "tool: bad[2J\n",
		"--nope": "tool: unknown flag: --nope; see `tool --help`\n",
	} {
		var out strings.Builder
		root := &cobra.Command{Use: "tool", RunE: func(*cobra.Command, []string) error { return errors.New("bad\x1b[2J") }}
		root.SetErr(&out)
		root.SetArgs(append([]string{}, strings.Fields(args)...))
		if status := Main(root); status != 1 || out.String() != want {
			t.Errorf("%q: status %d and %q, want 1 and %q", args, status, out.String(), want)
		}
	}
}

func TestAMeterInAPipeWritesFewLinesAndTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		meter := NewMeter(&out)
		for done := range int64(120) {
			meter.Bytes("get\x1b", min(done, 100)*1e6, 100e6)
			time.Sleep(80 * time.Millisecond)
		}
		meter.Bytes("unknown", 2000, 0)
		meter.Count("count", 1, 4)
		meter.Count("count", 5, 4)
		if want := "get: 0% of 100 MB\nget: 63% of 100 MB\nget: 100% of 100 MB\nunknown: 2.0 kB\ncount: 25%\ncount: 100%\n"; out.String() != want {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	})
}

func TestAStrangersTextCannotForgeALogLine(t *testing.T) {
	var out strings.Builder
	log := NewLogger(&out, slog.LevelInfo)
	log.Debug("hidden")
	log.Warn("a\nlevel=ERROR \x1b[2J", "error", errors.New("b\nc"))
	if got := out.String(); strings.Count(got, "\n") != 1 || strings.Contains(got, "\x1b") || strings.Contains(got, "hidden") {
		t.Errorf("got %q", got)
	}
}
