package cli

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/model"
)

// runWith runs peernode as main does. Unless instead is nil, it takes the place of the command's own work.
func runWith(t *testing.T, instead func(*cobra.Command), args ...string) (status int, stdout, stderr string) {
	t.Helper()
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	var out, errs strings.Builder
	root := NewCommand()
	if cmd, _, err := root.Find(args); err == nil && instead != nil {
		cmd.PreRunE, cmd.RunE = nil, func(cmd *cobra.Command, _ []string) error { instead(cmd); return nil }
	}
	root.SetOut(&out)
	root.SetErr(&errs)
	root.SetArgs(args)
	return console.Main(root), out.String(), errs.String()
}

func TestVariablesSetFlagsAndFlagsWin(t *testing.T) {
	for _, c := range []struct{ variable, value, line, flag, want string }{
		{"GIMBAL_THREADS", " 3\r", "serve", "threads", "3"},
		{"GIMBAL_THREADS", "many", "serve --threads 5", "threads", "5"},
		{"GIMBAL_THREADS", "", "serve", "threads", "0"},
		{"GIMBAL_PEER", "a:1, b:2 c:3", "serve", "peer", "[a:1,b:2,c:3]"},
		{"GIMBAL_PEER", "a:1", "serve --peer b:2", "peer", "[b:2]"},
		{"GIMBAL_JSON", "Yes", "status", "json", "true"},
		{"GIMBAL_JSON", "1", "status --json=false", "json", "false"},
		{"GIMBAL_PROMPT", " A, B \r", "chat", "prompt", " A, B "},
		{"GIMBAL_LOG_LEVEL", "WARN", "ledger export", "log-level", "warn"},
		{"GIMBAL_DIR", "here", "ledger export", "dir", "here"},
		{"GIMBAL_PRIVATE", "1", "tune", "private", "true"},
		{"GIMBAL_MAX_PRICE", "9", "tune", "max-price", "9"},
		{"GIMBAL_MEMORY", "4GB", "plan", "memory", "[]"},
		{"GIMBAL_OPERATOR", "ada", "invite", "operator", "ada"},
		{"GIMBAL_OPERATOR", "ada", "revoke", "operator", ""},
		{"GIMBAL_REVOKE_OPERATOR", "ada", "revoke", "operator", "ada"},
		{"GIMBAL_CREDIT_OPERATOR", "ada", "credit", "operator", "ada"},
		{"GIMBAL_LEDGER_DEPOSIT_CREDITS", "7", "ledger deposit --rpc x", "credits", "7"},
	} {
		t.Run(c.variable+" "+c.line, func(t *testing.T) {
			t.Setenv(c.variable, c.value)
			got := "the command did not run"
			_, _, stderr := runWith(t, func(cmd *cobra.Command) { got = cmd.Flag(c.flag).Value.String() }, strings.Fields(c.line)...)
			if got != c.want {
				t.Errorf("--%s is %q, want %q; %s", c.flag, got, c.want, stderr)
			}
		})
	}
}

func TestABadValueNamesItsVariableAndNoSecretIsShown(t *testing.T) {
	const secret = "gimbal1-hunter2"
	for _, name := range []string{"GIMBAL_THREADS", "GIMBAL_ROTATE", "GIMBAL_LOG_FORMAT", "GIMBAL_VERBOSE", "GIMBAL_JOIN"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, secret)
			if status, _, stderr := runWith(t, nil, "serve"); status != 1 || !strings.Contains(stderr, name) || strings.Contains(stderr, "hunter2") {
				t.Errorf("status %d: %s", status, stderr)
			}
			if status, help, _ := runWith(t, nil, "serve", "--help"); status != 0 || !strings.Contains(help, name) || strings.Contains(help, "hunter2") {
				t.Errorf("status %d: %s", status, help)
			}
		})
	}
}

func TestEveryFlagHasAVariableThatMeansNothingElse(t *testing.T) {
	root, flags := NewCommand(), map[string]string{"GIMBAL_CPU": "the kernels' tier"}
	eachFlag(root, func(cmd *cobra.Command, flag *pflag.Flag) {
		name := variable(cmd, flag)
		if other, ok := flags[name]; ok && other != flag.Name || strings.HasPrefix(name, "GIMBAL_TEST_") {
			t.Errorf("%s --%s takes %s, which has another meaning: %s", cmd.CommandPath(), flag.Name, name, other)
		}
		if flags[name] = flag.Name; strings.Count(flag.Usage, "[$"+name+"]") != 1 {
			t.Errorf("%s --%s has the help %q", cmd.CommandPath(), flag.Name, flag.Usage)
		}
		if cmd != root && (cmd.PersistentPreRun != nil || cmd.PersistentPreRunE != nil) {
			t.Errorf("%s hides the hook that reads the environment", cmd.CommandPath())
		}
	})
}

func TestWithJSONLogsEveryLineOfStandardErrorIsARecord(t *testing.T) {
	work := func(cmd *cobra.Command) {
		log := newLogger(cmd, slog.LevelInfo)
		log.Info("hidden")
		log.Warn("two\nlines", "stage", 2)
		console.NewMeter(cmd.ErrOrStderr()).Count("step", 1, 4)
		console.Printf(cmd.ErrOrStderr(), "in ")
		console.Printf(cmd.ErrOrStderr(), "parts\n\n")
	}
	_, _, logged := runWith(t, work, "serve", "--log-format", "json", "--log-level", "warn")
	_, _, failed := runWith(t, nil, "status", "--log-format", "json")
	var got []string
	for line := range strings.Lines(logged + failed) {
		var record struct{ Time, Level, Msg string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Time == "" {
			t.Fatalf("%q: %v", line, err)
		}
		got = append(got, record.Level+" "+record.Msg)
	}
	if len(got) != 4 || !slices.Equal(got[:3], []string{"WARN two\nlines", "INFO step: 25%", "INFO in parts"}) || !strings.HasPrefix(got[3], "ERROR ") {
		t.Errorf("got %q", got)
	}
}

func TestCompletion(t *testing.T) {
	complete := func(line string) []string {
		_, out, _ := runWith(t, nil, append([]string{cobra.ShellCompNoDescRequestCmd}, strings.Split(line, " ")...)...)
		return strings.Fields(out)
	}
	const anyPath, noPath, folders = ":0", ":4", ":16"
	for line, want := range map[string]string{
		"serve --dir ":         folders,
		"ledger export --dir ": folders,
		"publish --recovery ":  anyPath,
		"ledger verify ":       anyPath,
		"publish ./":           anyPath,
		"serve --join ":        noPath,
		"status ":              noPath,
		"serve --log-format ":  "text json " + noPath,
		"demo --model Hug":     "HuggingFaceTB/SmolLM2-135M-Instruct " + noPath,
	} {
		if got := strings.Join(complete(line), " "); got != want {
			t.Errorf("%q gives %q, want %q", line, got, want)
		}
	}
	quants := complete("publish --quant ")
	for _, word := range quants[:len(quants)-1] {
		if _, err := model.ParseQuant(word); err != nil {
			t.Error(err)
		}
	}
	if !slices.Contains(quants, "q8_0") {
		t.Errorf("--quant offers %q", quants)
	}
}

func TestDoctorFailsOnlyOnAProblem(t *testing.T) {
	dir := t.TempDir()
	if status, out, _ := runWith(t, nil, "doctor", "--dir", dir); status != 0 || !strings.Contains(out, "--join") {
		t.Errorf("an empty folder gives status %d: %s", status, out)
	}
	if err := os.WriteFile(filepath.Join(dir, "manifest.json"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	status, out, stderr := runWith(t, nil, "doctor", "--dir", dir, "--json")
	report := struct{ Healthy bool }{true}
	if err := json.Unmarshal([]byte(out), &report); err != nil || status != 1 || report.Healthy || !strings.Contains(stderr, "folder") {
		t.Errorf("a damaged folder gives status %d and %v: %s%s", status, err, out, stderr)
	}
}
