package e2e

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/cli"
	"github.com/gimbal/gimbal/internal/app/console"
)

const (
	// With this variable set, the test binary is peernode.
	asPeernode = "GIMBAL_E2E_PEERNODE"
	// Far more than anything takes on an idle machine.
	patience = 90 * time.Second
)

func TestMain(m *testing.M) {
	if os.Getenv(asPeernode) != "" {
		go exitWithParent()
		os.Exit(console.Main(cli.NewCommand()))
	}
	_ = flag.Set("test.parallel", "6") // The tests mostly wait. The command line still has the last word.
	os.Exit(m.Run())
}

func exitWithParent() {
	for parent := os.Getppid(); os.Getppid() == parent; {
		time.Sleep(time.Second)
	}
	os.Exit(1)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	within(t, patience, what, holds)
}

func within(t *testing.T, patience time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in:\n%s", word, text)
		}
	}
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// A shell starts peernode in one folder, which is also its home, and ends what it has started.
type shell struct {
	t       *testing.T
	dir     string
	started []*process
	// env and patience, if set, are for a real model.
	env      []string
	patience time.Duration
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	began          time.Time
	patience       time.Duration
	done           chan struct{}
}

func (s *shell) start(args ...string) *process { return s.startWith(nil, nil, args...) }

func (s *shell) startWith(stdin io.Reader, stdout io.Writer, args ...string) *process {
	s.t.Helper()
	self, err := os.Executable()
	must(s.t, err)
	p := &process{t: s.t, cmd: exec.Command(self, args...), began: time.Now(), patience: max(patience, s.patience), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = s.dir, stdin, stdout, &p.stderr
	if stdout == nil {
		p.cmd.Stdout = &p.stdout
	}
	p.cmd.Env = append(os.Environ(), asPeernode+"=1", "XDG_DATA_HOME="+s.dir, "HF_HUB_OFFLINE=1", "HF_HOME="+s.dir, "GOMAXPROCS=1")
	p.cmd.Env = append(p.cmd.Env, s.env...)
	must(s.t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.done)
	}()
	s.started = append(s.started, p)
	s.t.Cleanup(func() {
		if p.kill(); s.t.Failed() && p.stderr.String() != "" {
			s.t.Logf("peernode %.100s\n%s", strings.Join(args, " "), p.stderr.String())
		}
	})
	return p
}

func (p *process) kill() {
	if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Log(err)
	}
	<-p.done
}

func (p *process) wait() (status int) {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(p.patience):
		p.t.Fatalf("peernode %s does not end", p.cmd.Args[1])
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) succeeds() (stdout string) {
	p.t.Helper()
	if status := p.wait(); status != 0 {
		p.t.Fatalf("peernode %s ended with status %d: %s%s", p.cmd.Args[1], status, p.stdout.String(), p.stderr.String())
	}
	return p.stdout.String()
}

// fails wants the words in the last message, and no result.
func (p *process) fails(words ...string) {
	p.t.Helper()
	if status := p.wait(); status != 1 || p.stdout.String() != "" {
		p.t.Errorf("peernode %.100s ended with status %d and printed %q", strings.Join(p.cmd.Args[1:], " "), status, p.stdout.String())
	}
	_, message, _ := strings.Cut(p.stderr.String(), "peernode: ")
	wantWords(p.t, message, words...)
}

func (s *shell) run(args ...string) (stdout string) {
	s.t.Helper()
	return s.start(args...).succeeds()
}
