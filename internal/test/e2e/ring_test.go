package e2e

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

const (
	loopback = "/ip4/127.0.0.1/tcp/0"
	prompt   = "Quetzalcoatl's marmalade"
)

// A ring is a publication whose folders lie side by side in a shell's folder, and the peers that run in them.
type ring struct {
	*shell
	peers  map[string]*process
	rotate string
	// want is the first answer. Shards are in f32, so every later one must be the same.
	want []int32
}

func newRing(t *testing.T) *ring {
	t.Parallel()
	r := &ring{shell: &shell{t: t, dir: t.TempDir()}, peers: map[string]*process{}, rotate: "500ms"}
	must(t, testmodel.Write(r.path("model"), 1))
	return r
}

func (r *ring) path(names ...string) string {
	return filepath.Join(append([]string{r.dir}, names...)...)
}

func (r *ring) folder(name string) folder.Dir { return folder.Dir(r.path(name)) }

// publish moves each folder out of the publication, so that none can be found from another.
func (r *ring) publish(flags ...string) (stdout string) {
	r.t.Helper()
	stdout = r.run(append([]string{"publish", "model", "--out", "out", "--quant", "f32", "--verbose"}, flags...)...)
	folders, err := os.ReadDir(r.path("out"))
	must(r.t, err)
	for _, dir := range folders {
		must(r.t, os.Rename(r.path("out", dir.Name()), r.path(strings.Replace(dir.Name(), "stage-", "s", 1))))
	}
	return stdout
}

// found publishes, starts the founders s0, s1 and so on, and has a client ask its first question.
func (r *ring) found(flags ...string) {
	r.t.Helper()
	r.publish(flags...)
	r.serve("s0")
	entry := r.addr("s0")
	for _, name := range []string{"s1", "s2"} {
		if r.folder(name).Has(folder.Grant) {
			r.serve(name, "--peer", entry)
		}
	}
	r.waitServing()
	r.ask("--join", r.invite("--client", "--peer", entry))
}

func (r *ring) tryServe(name string, flags ...string) *process {
	return r.start(append([]string{"serve", "--dir", name, "--listen", loopback, "--rotate", r.rotate, "--verbose"}, flags...)...)
}

func (r *ring) serve(name string, flags ...string) *process {
	r.peers[name] = r.tryServe(name, flags...)
	return r.peers[name]
}

func (r *ring) kill(names ...string) {
	for _, name := range names {
		_ = r.peers[name].cmd.Process.Kill()
	}
	for _, name := range names {
		r.peers[name].kill()
		delete(r.peers, name)
	}
}

// invite gives a holder or a tuner an operator of its own, unless the flags name one.
func (r *ring) invite(flags ...string) string {
	r.t.Helper()
	at := slices.Index(flags, "--stage")
	if (at >= 0 && flags[at+1] != "0" || slices.Contains(flags, "--tune")) && !slices.Contains(flags, "--operator") {
		flags = append(flags, "--operator", rand.Text())
	}
	return strings.TrimSuffix(r.run(append([]string{"invite", "--dir", "publisher", "--verbose"}, flags...)...), "\n")
}

// until waits for a status that the peer's present process wrote.
func (r *ring) until(name, what string, holds func(node.Status) bool) (status node.Status) {
	r.t.Helper()
	p := r.peers[name]
	failed := r.t.Failed()
	defer func() {
		if r.t.Failed() && !failed {
			r.t.Logf("%s: %+v", name, status)
		}
	}()
	within(r.t, p.patience, name+" "+what, func() bool {
		select {
		case <-p.done:
			r.t.Fatalf("%s has ended: %s", name, p.stderr.String())
		default:
		}
		status = node.Status{}
		return r.folder(name).Read(folder.Status, &status) == nil && status.Updated.After(p.began) && holds(status)
	})
	return status
}

func (r *ring) status(name string) node.Status {
	r.t.Helper()
	return r.until(name, "runs", func(s node.Status) bool { return s.Running })
}

func (r *ring) addr(name string) string { return r.status(name).Addrs[0] }

func (r *ring) waitServing() {
	r.t.Helper()
	for _, name := range slices.Sorted(maps.Keys(r.peers)) {
		r.until(name, "serves", func(s node.Status) bool { return s.Serving })
	}
}

// waitWhy waits for a fault.
func (r *ring) waitWhy(name, words string) {
	r.t.Helper()
	r.until(name, "says "+words, func(s node.Status) bool { return !s.Serving && !s.Passing && strings.Contains(s.Why, words) })
}

// waitRotations waits until each of a peer's live links has rotated so many more times.
func (r *ring) waitRotations(name string, more uint64) {
	r.t.Helper()
	before := map[string]uint64{}
	for _, link := range r.status(name).Links {
		before[link.ID] = link.Rotations
	}
	r.until(name, "rotates", func(s node.Status) bool {
		return s.Serving && !slices.ContainsFunc(s.Links, func(l node.LinkStatus) bool { return l.State == "live" && l.Rotations < before[l.ID]+more })
	})
}

type answer struct {
	Text         string   `json:"text"`
	TokenIDs     []int32  `json:"token_ids"`
	PromptTokens int      `json:"prompt_tokens"`
	Route        []string `json:"route"`
	Rotations    int      `json:"rotations"`
	Revision     int      `json:"revision"`
	Failovers    int      `json:"failovers"`
}

func question(flags ...string) []string {
	return append([]string{"chat", "--dir", "client", "--verbose", "--temperature", "0", "--max-tokens", "16", "--prompt", prompt}, flags...)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func (r *ring) ask(flags ...string) answer {
	r.t.Helper()
	got := decode[answer](r.t, r.run(question(append(flags, "--json")...)...))
	if r.want == nil {
		r.want = got.TokenIDs
	}
	if len(got.TokenIDs) < len(r.want) || len(r.want) == 0 || !slices.Equal(got.TokenIDs[:len(r.want)], r.want) {
		r.t.Fatalf("the answer is %v, and was %v", got.TokenIDs, r.want)
	}
	return got
}

// files returns everything in a folder, by path within it.
func (r *ring) files(name string) map[string][]byte {
	files, dir := map[string][]byte{}, os.DirFS(r.path(name))
	_ = fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(path, "ledger/") { // Badger's files are huge and sparse.
			files[path], _ = fs.ReadFile(dir, path) // A running peer may just have deleted it.
		}
		return nil
	})
	return files
}

func (r *ring) ports(name string) map[string][]byte {
	files := r.files(name)
	maps.DeleteFunc(files, func(path string, _ []byte) bool { return !strings.HasSuffix(path, ".port") })
	return files
}

func (r *ring) wantNoBytes(name string) {
	r.t.Helper()
	for path, data := range r.files(name) {
		if len(data) > 0 && (strings.HasPrefix(path, "shard") || strings.Contains(path, ".port")) {
			r.t.Errorf("%s has %d bytes of %s", name, len(data), path)
		}
	}
}

func (r *ring) read(names ...string) []byte {
	r.t.Helper()
	data, err := os.ReadFile(r.path(names...))
	must(r.t, err)
	return data
}

// replace leaves the old file to any process that has mapped it.
func (r *ring) replace(data []byte, names ...string) {
	r.t.Helper()
	path := r.path(names...)
	must(r.t, errors.Join(os.WriteFile(path+".new", data, 0o600), os.Rename(path+".new", path)))
}

// occupy listens on a loopback port, and hangs up on every caller.
func occupy(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener
}
