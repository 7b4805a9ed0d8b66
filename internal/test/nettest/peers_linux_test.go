package nettest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	_ "github.com/gimbal/gimbal/internal/app/cli" // Otherwise a cached result would outlive a change to the program.
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

const (
	// The most that anything may take, on a machine that is busy with other things.
	patience = 75 * time.Second

	shortAnswer, longAnswer = 20, 1200 // tokens
	bytesPerToken           = 64 * 4
)

// A kit is what all worlds share.
type kit struct {
	peernode, model string
	// right is the answer that the demo gives.
	right  []int32
	worlds atomic.Int32
}

func newKit(t *testing.T) *kit {
	dir := t.TempDir()
	k := &kit{peernode: filepath.Join(dir, "peernode"), model: filepath.Join(dir, "model")}
	w := k.newWorld(t)
	w.run("", "go", "build", "-o", k.peernode, "../../../cmd/peernode")
	w.must(testmodel.Write(k.model, 1))
	k.right = w.internet.answer(longAnswer, "demo", "--model", k.model, "--quant", "f32", "--replicas", "1").Tokens
	if len(k.right) != longAnswer {
		t.Fatalf("the demo gave %d tokens", len(k.right))
	}
	return k
}

func (p *place) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "ip", append([]string{"netns", "exec", p.name, p.peernode}, args...)...)
	cmd.Env = append(os.Environ(), "XDG_DATA_HOME="+p.out)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// do runs peernode to its end, and returns its standard output.
func (p *place) do(args ...string) string {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.Context(), patience)
	defer cancel()
	var stderr strings.Builder
	cmd := p.command(ctx, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		p.Fatalf("peernode %s: %v\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// publish makes p the entry's machine and the publisher's, and starts the entry.
func (p *place) publish(flags ...string) *peer {
	p.do(append([]string{"publish", p.model, "--out", p.dir(""), "--quant", "f32",
		"--peer", p.ip + ":4001", "--peer", "/ip4/" + p.ip + "/udp/4001/quic-v1"}, flags...)...)
	return p.serve("stage-0")
}

func (w *world) dir(name string) string { return filepath.Join(w.out, "published", name) }

func (p *place) invite(flags ...string) string {
	return p.do(append([]string{"invite", "--dir", p.dir("publisher")}, flags...)...)
}

type answer struct {
	Tokens    []int32 `json:"token_ids"`
	Route     []string
	Failovers int
}

func (p *place) answer(tokens int, args ...string) (a answer) {
	p.Helper()
	output := p.do(append(args, "--raw", "--prompt", "hello", "--temperature", "0", "--ignore-eos", "--json", "--max-tokens", strconv.Itoa(tokens))...)
	p.must(json.Unmarshal([]byte(output), &a))
	return a
}

// ask wants the right answer, on one route, for a client at p.
func (p *place) ask(entry *peer, tokens int) answer {
	p.Helper()
	a := p.answer(tokens, "chat", "--dir", p.TempDir(), "--join", entry.invite("--client"))
	if !slices.Equal(a.Tokens, p.right[:tokens]) || a.Failovers > 0 {
		p.Fatalf("after %d failovers the answer is\n%v, want\n%v", a.Failovers, a.Tokens, p.right[:tokens])
	}
	return a
}

// A peer is a running `peernode serve`.
type peer struct {
	*place
	folder string
	stop   func()
}

var ownLine = regexp.MustCompile(`^(time=\S+ level=(INFO|WARN) msg=|downloading the shard)`)

// serve starts a peer. When the test ends, its log must be short and have no line from a library.
func (p *place) serve(name string, flags ...string) *peer {
	s := &peer{place: p, folder: name}
	log, err := os.Create(s.logPath())
	p.must(err)
	ctx, cancel := context.WithCancel(p.Context())
	cmd := p.command(ctx, append([]string{"serve", "--dir", p.dir(name), "--threads", "1"}, flags...)...)
	cmd.Stdout, cmd.Stderr = log, log
	p.must(cmd.Start())
	s.stop = func() { cancel(); _ = cmd.Wait() }
	p.Cleanup(func() {
		s.stop()
		_ = log.Close()
		lines := slices.Collect(strings.Lines(s.log()))
		if len(lines) > 100 || slices.ContainsFunc(lines, func(line string) bool { return !ownLine.MatchString(line) }) {
			p.Errorf("%s floods the terminal", name)
		}
		if p.Failed() {
			p.Logf("%s: %+v\n%s", name, s.status(), s.log())
		}
	})
	return s
}

func (s *peer) logPath() string { return filepath.Join(s.out, s.folder+".log") }

func (s *peer) log() string {
	text, _ := os.ReadFile(s.logPath())
	return string(text)
}

type status struct {
	Peer, Why, Reach string
	Serving          bool
	Addrs            []string
	Links            []struct{ Side, Peer, State string }
	LeaseEnds        time.Time `json:"lease_ends"`
}

// status reads the file that `peernode status` prints, which spares a process for each look.
func (s *peer) status() (st status) {
	data, _ := os.ReadFile(filepath.Join(s.dir(s.folder), "status.json"))
	_ = json.Unmarshal(data, &st) // It is not there at first.
	return st
}

func (w *world) eventually(what string, done func() bool) {
	w.Helper()
	began := time.Now()
	for !done() {
		if time.Since(began) > patience {
			w.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(100 * time.Millisecond)
	}
	w.Logf("%.1f s until %s", time.Since(began).Seconds(), what)
}

func (w *world) waitServing(peers ...*peer) {
	w.Helper()
	w.eventually(fmt.Sprintf("all %d serve", len(peers)), func() bool {
		return !slices.ContainsFunc(peers, func(s *peer) bool { return !s.status().Serving })
	})
}

func (s *peer) waitLog(words string) {
	s.Helper()
	s.eventually(fmt.Sprintf("%s logs %q", s.folder, words), func() bool { return strings.Contains(s.log(), words) })
}
