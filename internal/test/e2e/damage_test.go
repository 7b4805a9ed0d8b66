package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/node"
)

// The ways to harm a file. In a directory, each file is harmed.
const (
	cut     = "cut"
	deleted = "deleted"
	// One letter of the longest word changes, so a key or a signature is wrong and the JSON is sound.
	altered = "altered"
)

var everyHarm = []string{cut, deleted, altered}

func (r *ring) harm(how string, names ...string) {
	r.t.Helper()
	info, err := os.Stat(r.path(names...))
	switch must(r.t, err); {
	case how == deleted:
		must(r.t, os.RemoveAll(r.path(names...)))
	case info.IsDir():
		for file := range r.files(filepath.Join(names...)) {
			r.harm(how, append(slices.Clone(names), file)...)
		}
	case how == cut:
		r.replace(r.read(names...)[:bytes.LastIndexAny(r.read(names...), "}\x00")/2], names...)
	default:
		data := r.read(names...)
		word := slices.MaxFunc(regexp.MustCompile(`[\w+/]+`).FindAll(data, -1), func(a, b []byte) int { return len(a) - len(b) })
		middle := &word[len(word)/3]
		*middle = "ab"[bytes.Count([]byte{*middle}, []byte("a"))]
		r.replace(data, names...)
	}
}

// A mishap is harm to one file, and what its owner then has to do.
type mishap struct {
	file  string
	harms []string
	// refusal is in the error that ends the command, and wait in the reason why a running peer does not serve. With neither, the owner mends it.
	refusal, wait string
	// remedy follows the message, and returns any flags that it asks for.
	remedy func(r *ring, dir, file string, backup []byte) (flags []string)
	// same says that the file must end as it was.
	same bool
}

func restore(r *ring, dir, file string, backup []byte) []string {
	r.replace(backup, dir, file)
	return nil
}

func copyFrom(other string) func(*ring, string, string, []byte) []string {
	return func(r *ring, dir, file string, _ []byte) []string { return restore(r, dir, file, r.read(other, file)) }
}

func joinAgain(invite ...string) func(*ring, string, string, []byte) []string {
	return func(r *ring, _, _ string, _ []byte) []string { return []string{"--join", r.invite(invite...)} }
}

func lostKey(harms ...string) mishap {
	return mishap{file: "identity.json", harms: harms, refusal: "restore it from a backup", remedy: restore}
}

func lostManifest(harms ...string) mishap {
	return mishap{file: "manifest.json", harms: harms, same: true}
}

// suffer goes through the mishaps of one folder. start runs its command, and settle returns once that has worked.
func (r *ring) suffer(dir string, mishaps []mishap, start func(flags ...string) *process, settle func(*process)) {
	for _, m := range mishaps {
		for _, how := range m.harms {
			r.t.Logf("%s/%s is %s", dir, m.file, how)
			if r.peers[dir] != nil {
				r.kill(dir)
			}
			backup, _ := os.ReadFile(r.path(dir, m.file)) // A directory has none.
			r.harm(how, dir, m.file)
			var flags []string
			if m.refusal != "" {
				start().fails(m.file, m.refusal)
				wantWords(r.t, r.doctor(dir), "PROBLEM folder", m.file, m.refusal)
				flags = m.remedy(r, dir, m.file, backup)
			}
			p := start(flags...)
			if m.wait != "" {
				r.waitWhy(dir, m.wait)
				m.remedy(r, dir, m.file, backup)
			}
			if settle(p); m.same && !bytes.Equal(r.read(dir, m.file), backup) {
				r.t.Errorf("%s is not as it was", m.file)
			}
			if r.t.Failed() {
				r.t.FailNow()
			}
		}
	}
	wantWords(r.t, r.doctor(dir), "ok folder")
}

// guarded has a revoked client, outlaw, and returns the invite that the ring's client has used.
func (r *ring) guarded() (used string) {
	r.found("--stages", "2")
	used, outlaw := r.invite("--client"), r.invite("--client")
	r.ask("--dir", "user", "--join", used)
	r.ask("--dir", "outlaw", "--join", outlaw)
	r.run("revoke", "--dir", "publisher", outlaw)
	r.ask()
	eventually(r.t, "the holder has heard", func() bool { return len(r.files("s1")["revocations.json"]) > 0 })
	return used
}

// wantOutlawRefused makes the outlaw forget, so that only the entry can refuse it.
func (r *ring) wantOutlawRefused() {
	r.t.Helper()
	must(r.t, os.RemoveAll(r.path("outlaw", "revocations.json")))
	r.start(question("--dir", "outlaw")...).fails("revoked")
}

// servesAgain wants the same peer, with nothing less in its ledger than a moment before it was killed.
func (r *ring) servesAgain(dir string) (start func(...string) *process, settle func(*process)) {
	before := r.until(dir, "has earned", func(s node.Status) bool { return s.Earned > 0 })
	return func(flags ...string) *process { return r.serve(dir, flags...) }, func(*process) {
		r.waitServing()
		if after := r.status(dir); after.Peer != before.Peer || after.Earned < before.Earned || after.Addrs[0] != before.Addrs[0] {
			r.t.Errorf("it was %+v, and is %+v", before, after)
		}
	}
}

func TestAnEntryComesBackFromTheLossOfAnyFile(t *testing.T) {
	r := newRing(t)
	used := r.guarded()
	start, settle := r.servesAgain("s0")
	r.suffer("s0", []mishap{
		lostKey(altered),
		lostManifest(deleted),
		{file: "grant.json", harms: []string{deleted}, refusal: "--join", remedy: joinAgain("--stage", "0")},
		{file: "shard.gguf", harms: []string{altered}, wait: "copy shard.gguf into s0 from a backup", remedy: restore, same: true},
		{file: "text.json", harms: []string{cut}, wait: "from the publisher's folder", remedy: copyFrom("publisher"), same: true},
		{file: "text.json", harms: []string{deleted}, wait: "or a client's", remedy: copyFrom("client"), same: true},
		{file: "peers.json", harms: []string{deleted}},
		{file: "revocations.json", harms: []string{altered, deleted}, same: true},
		{file: "bindings", harms: []string{cut}},
	}, start, settle)
	r.ask()
	r.wantOutlawRefused()
	r.start(question("--dir", "thief", "--join", used)...).fails("already been used")
}

func TestAHolderComesBackFromTheLossOfAnyFile(t *testing.T) {
	r := newRing(t)
	r.guarded()
	r.serve("spare", "--join", r.invite("--stage", "1", "--operator", "spare"))
	r.waitServing()
	start, settle := r.servesAgain("s1")
	r.suffer("s1", []mishap{
		lostKey(cut),
		lostManifest(cut),
		{file: "grant.json", harms: []string{altered}, refusal: "--join", remedy: func(r *ring, dir, _ string, _ []byte) []string {
			r.tryServe(dir, "--join", r.invite("--stage", "0")).fails("holds stage 1 and keeps it for good")
			return []string{"--join", r.invite("--stage", "1", "--operator", "founder-1")}
		}},
		{file: "shard.gguf", harms: []string{cut, deleted}, same: true},
		{file: "peers.json", harms: []string{cut}},
		{file: "neighbours.json", harms: []string{cut, deleted}},
		{file: "revocations.json", harms: []string{cut}},
		{file: "status.json", harms: []string{cut}},
		{file: "lock", harms: []string{deleted}},
		{file: "settings.json", harms: []string{cut}, refusal: "--forget", remedy: func(*ring, string, string, []byte) []string { return []string{"--forget"} }},
	}, start, settle)
	r.until("s1", "has its lists again", func(s node.Status) bool {
		files := r.files("s1")
		return !warns(s, "revocations") && bytes.Equal(files["revocations.json"], r.read("s0", "revocations.json")) && len(files["neighbours.json"]) > 50
	})
	r.kill("spare")
	r.ask()
}

func TestAClientAndAPublisherComeBackFromTheLossOfAnyFile(t *testing.T) {
	r := newRing(t)
	used := r.guarded()
	atEntry := func(r *ring, _, _ string, _ []byte) []string { return []string{"--peer", r.addr("s0")} }
	ask := func(flags ...string) *process { return r.start(question(append(flags, "--dir", "user")...)...) }
	succeeds := func(p *process) { p.succeeds() }
	r.suffer("user", []mishap{
		lostKey(deleted),
		lostManifest(altered),
		{file: "grant.json", harms: everyHarm, refusal: "--join", same: true, remedy: func(*ring, string, string, []byte) []string { return []string{"--join", used} }},
		{file: "text.json", harms: everyHarm, same: true},
	}, ask, succeeds)
	for _, how := range []string{cut, deleted} {
		r.harm(how, "user", "peers.json")
		ask().fails("--peer")
		wantWords(t, r.doctor("user"), "PROBLEM network", "--peer")
		ask(atEntry(r, "", "", nil)...).succeeds()
	}
	must(t, os.WriteFile(r.path("user", "revocations.json"), []byte("["), 0o600))
	wantWords(t, r.doctor("user"), "warning folder", "revocations.json is damaged")
	ask().succeeds()

	revoke := func(flags ...string) *process {
		return r.start(append([]string{"revoke", "--dir", "publisher"}, flags...)...)
	}
	r.suffer("publisher", []mishap{
		lostKey(everyHarm...),
		{file: "manifest.json", harms: everyHarm, refusal: "copy it from any other folder", remedy: copyFrom("user")},
		{file: "book.json", harms: everyHarm, refusal: "restore it from the newest backup", remedy: restore},
	}, revoke, succeeds)
	r.harm(cut, "publisher", "peers.json")
	revoke().fails("--peer")
	revoke(atEntry(r, "", "", nil)...).succeeds()
	r.harm(deleted, "publisher", "text.json")
	wantWords(t, r.doctor("publisher"), "PROBLEM folder", "from the folder of any entry or client")
	copyFrom("user")(r, "publisher", "text.json", nil)
	wantWords(t, r.doctor("publisher"), "ok folder")
	r.wantOutlawRefused()
}

func TestAnEntryWarnsOfAGuardThatItCouldNotKeep(t *testing.T) {
	r := newRing(t)
	used := r.guarded()
	restart := func(change func()) {
		r.kill("s0")
		change()
		r.serve("s0")
	}

	// With its only holder away, nobody can tell it the revocations.
	r.kill("s1")
	restart(func() { r.harm(cut, "s0", "revocations.json") })
	r.until("s0", "warns", func(s node.Status) bool { return warns(s, "`peernode revoke`") })
	eventually(t, "the publisher has found the entry", func() bool { return r.start("revoke", "--dir", "publisher").wait() == 0 })
	r.until("s0", "stops warning", func(s node.Status) bool { return !warns(s, "revocations") })
	r.wantOutlawRefused()
	r.serve("s1")

	// The first release named each binding by a hash.
	restart(func() {
		for name, data := range r.files("s0/bindings") {
			binding := decode[custody.Binding](t, string(data))
			hash := sha256.Sum256([]byte(binding.Invite + binding.Subject))
			must(t, os.Rename(r.path("s0", "bindings", name), r.path("s0", "bindings", hex.EncodeToString(hash[:16])+".json")))
		}
	})
	r.waitServing()
	restart(func() { r.harm(cut, "s0", "bindings") })
	r.waitServing()
	r.start(question("--dir", "thief", "--join", used)...).fails("already been used")

	for _, lose := range []func(){
		func() { r.replace([]byte("{"), "s0", "bindings", strings.Repeat("0", 32)+".json") },
		func() { r.harm(deleted, "s0", "bindings") },
	} {
		restart(lose)
		r.until("s0", "warns", func(s node.Status) bool { return warns(s, "revoke any such invite") && warns(s, "bindings.damaged") })
		r.waitServing()
		r.run("revoke", "--dir", "publisher", used)
		must(t, os.Remove(r.path("s0", "bindings.damaged")))
		r.until("s0", "stops warning", func(s node.Status) bool { return !warns(s, "used invites") })
	}
	r.start(question("--dir", "thief", "--join", used)...).fails("revoked")
}

func TestAFolderWithNoKeyAndNoBackupIsReplaced(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	r.serve("ada", "--join", r.invite("--stage", "1", "--operator", "ada"))
	r.waitServing()
	old := r.status("ada").Peer
	r.kill("ada")
	r.harm(deleted, "ada", "identity.json")
	invite := r.invite("--stage", "1", "--operator", "ada")
	r.tryServe("ada", "--join", invite).fails("identity.json is missing", "a new invite and a new --dir", "revoke the old key")
	r.serve("ada-2", "--join", invite)
	r.waitServing()
	r.run("revoke", "--dir", "publisher", old)
	r.kill("s1")
	r.ask()
}

func TestAClientThatIsOutOfCreditGoesOnWithALargerInvite(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	r.start(question("--dir", "poor", "--join", r.invite("--client", "--credit", "1"))...).fails("an invite with more credit")
	r.ask("--dir", "poor", "--join", r.invite("--client"))
}
