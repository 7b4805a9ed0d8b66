package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

func TestFoundersServeAClient(t *testing.T) {
	r := newRing(t)
	wantWords(t, r.publish("--operators", "ada,bob"), "together are the whole model", "Move "+filepath.Join("out", "recovery.json")+" offline", "--peer ENTRY-ADDRESS")
	must(t, os.RemoveAll(r.path("model")))
	wantWords(t, r.run("status", "--dir", "s1"), "it is not running; start it with `peernode serve`")
	founding := r.ports("s1")

	r.serve("s0")
	r.waitWhy("s0", "no holder of stage 1")
	entry := decode[struct{ Addrs []string }](t, r.run("status", "--dir", "s0", "--json")).Addrs[0]
	bare, id, _ := strings.Cut(entry, "/p2p/")
	r.serve("s1", "--peer", " "+entry+"\r\n")
	r.waitWhy("s1", "stage 2")
	invite := r.invite("--client", "--peer", bare)
	r.start(question("--join", invite)...).fails("no holder of stage 2", "peernode serve")
	r.serve("s2", "--peer", "localhost:"+filepath.Base(bare))
	r.waitServing()

	got := r.ask()
	if want := []string{id, r.status("s1").Peer, r.status("s2").Peer}; !slices.Equal(got.Route, want) || len(got.Text) != 16 || got.PromptTokens <= len(prompt) {
		t.Errorf("got %+v, want 16 tokens from %v", got, want)
	}
	r.checkStatusCommand()
	r.checkChatting(got.Text)
	r.start(question("--prompt", strings.Repeat("long ", 500))...).fails("too long", "2048", "shorten it")
	r.tryServe("s1").fails("in use", "another --dir")
	r.ask("--join", invite)

	r.waitRotations("s1", 2)
	for name, old := range founding {
		for path, data := range r.files("s1") {
			if bytes.Contains(data, old[1000:1032]) {
				t.Errorf("%s still holds part of the founding port %s", path, name)
			}
		}
	}
	if len(founding) != 2 {
		t.Errorf("a founder had %d ports", len(founding))
	}
	holder := r.invite("--stage", "1")
	r.serve("joiner", "--join", holder)
	r.waitServing()
	r.checkLogsKeepSecrets(invite, holder)
}

func (r *ring) checkStatusCommand() {
	status := decode[struct{ Links []map[string]any }](r.t, r.run("status", "--dir", "s1", "--json"))
	var sides []string
	for _, link := range status.Links {
		if rotations, _ := link["rotations"].(float64); link["verified"] == true && rotations > 0 {
			sides = append(sides, fmt.Sprint(link["side"]))
		}
	}
	if slices.Sort(sides); !slices.Equal(sides, []string{"in", "out"}) {
		r.t.Errorf("want a verified, rotated link on each side: %v", status.Links)
	}
	wantWords(r.t, r.run("status", "--dir", "s1"), "yes:", "Lease")
	wantWords(r.t, r.run("status", "--dir", "s0"), r.status("s2").Peer, "bob")
}

func (r *ring) checkChatting(want string) {
	t := r.t
	// A test that loses its core for a moment sees the whole answer at once.
	eventually(t, "an answer comes through a pipe in parts", func() bool {
		read, write, err := os.Pipe()
		must(t, err)
		const tokens = 300
		long := r.startWith(nil, write, question("--max-tokens", fmt.Sprint(tokens), "--no-speculation")...)
		must(t, write.Close())
		first := make([]byte, 2*tokens)
		n, err := read.Read(first)
		must(t, err)
		rest, err := io.ReadAll(read)
		must(t, err)
		long.succeeds()
		if text := string(first[:n]) + string(rest); len(text) != tokens+1 || !strings.HasPrefix(text, want) {
			t.Errorf("the pipe gave %d bytes, then %d: %.40q, want %q first", n, len(rest), text, want)
		}
		must(t, read.Close())
		return n < tokens
	})

	if got := r.startWith(strings.NewReader(prompt+"\r\n"), nil, "chat", "--dir", "client", "--temperature", "0", "--max-tokens", "16").succeeds(); got != want+"\n" {
		t.Errorf("a piped message gave %q, want %q", got, want)
	}
}

func (r *ring) checkLogsKeepSecrets(invites ...string) {
	seed, err := hex.DecodeString(decode[struct{ Seed string }](r.t, string(r.read("recovery.json"))).Seed)
	must(r.t, err)
	secrets, raw := []string{prompt[:12]}, [][]byte{seed, []byte(prompt)}
	for _, name := range []string{"publisher", "s0", "s1", "s2", "joiner", "client"} {
		key := decode[struct{ Key []byte }](r.t, string(r.read(name, "identity.json"))).Key
		raw = append(raw, key, key[4:])
	}
	for _, secret := range raw {
		part := secret[:15]
		secrets = append(secrets, string(part), hex.EncodeToString(part), base64.StdEncoding.EncodeToString(part), strings.Trim(fmt.Sprintf("%d", part), "[]"))
	}
	for _, invite := range invites {
		secrets = append(secrets, invite[:30], invite[len(invite)-30:])
	}
	var logs strings.Builder
	for _, p := range r.started {
		logs.WriteString(p.stderr.String())
	}
	wantWords(r.t, logs.String(), "level=DEBUG", "admitted a peer")
	for i, secret := range secrets {
		if strings.Contains(logs.String(), secret) {
			r.t.Errorf("secret %d is in a log", i)
		}
	}
}

func TestAPublishedAddressNeedsNoFlags(t *testing.T) {
	r := newRing(t)
	port := occupy(t)
	r.publish("--stages", "2", "--peer", port.Addr().String())
	r.start("serve", "--dir", "s0").fails("cannot listen on", "another --listen")
	written := r.start("invite", "--dir", "publisher", "--client")
	invite := written.succeeds()
	wantWords(t, written.stderr.String(), "The entry did not answer")
	r.start(question("--join", invite)...).fails("cannot reach the invite's entry", "not used up")

	r.peers["s1"] = r.start("serve", "--dir", "s1")
	r.waitWhy("s1", "entry")
	must(t, port.Close())
	r.peers["s0"] = r.start("serve", "--dir", "s0")
	r.waitServing()
	// A shell splits a wrapped invite that has no quotes.
	r.ask("--join", invite[:70], invite[70:140], invite[140:])
	for _, addr := range slices.Concat(r.status("s0").Addrs, r.status("s1").Addrs) {
		if !strings.HasPrefix(addr, "/ip4/127.0.0.1/") {
			t.Errorf("a ring published on loopback listens on %s", addr)
		}
	}
}

func TestKillingPeersInMidRotationLosesNothing(t *testing.T) {
	r := newRing(t)
	r.rotate = "20ms"
	r.found()
	for _, names := range [][]string{{"s1"}, {"s0"}, {"s2"}, {"s0", "s1", "s2"}, {"s0", "s1", "s2"}} {
		r.waitRotations(names[0], 3)
		r.kill(names...)
		for _, name := range names {
			r.serve(name)
		}
		for _, name := range []string{"s0", "s1", "s2"} {
			r.waitRotations(name, 1)
		}
		r.ask()
	}
	eventually(t, "a link rotates during a long answer", func() bool { return r.ask("--max-tokens", "300", "--no-speculation").Rotations > 0 })
	r.kill("s1")
	if ports := r.ports("s1"); len(ports) < 2 || len(ports) > 4 {
		t.Errorf("two links have %d ports after all that", len(ports))
	}
	eventually(t, "status sees that it is dead", func() bool { return !decode[node.Status](t, r.run("status", "--dir", "s1", "--json")).Running })
}

func TestMistakesGetAnErrorThatSaysWhatToDo(t *testing.T) {
	r := newRing(t)
	r.publish("--no-recovery")
	must(t, os.Mkdir(r.path("empty"), 0o700))
	for command, words := range map[string][]string{
		"publish ./no-such-model":                          {"no-such-model"},
		"publish nobody/nothing":                           {"nobody/nothing", "HF_HUB_OFFLINE"},
		"publish empty":                                    {"config.json"},
		"publish model --out .":                            {"already exists", "another --out"},
		"publish model --stages 9":                         {"6 layers"},
		"publish model --lease 0":                          {"at least 1s"},
		"publish model --token-price 3":                    {"--token-price and --layer-price go together"},
		"invite --dir s0":                                  {"not a publisher's folder", "OUT/publisher"},
		"invite --dir publisher":                           {"--operator NAME"},
		"invite --dir publisher --operator ada":            {"start the entry", "--stage"},
		"publish model --no-recovery --recovery r":         {"only one"},
		"invite --dir publisher --client --stage 1":        {"only one of"},
		"invite --dir publisher --client --expires 0":      {"every invite expires"},
		"recover --dir publisher --stage 1 --out x":        {"--recovery"},
		"revoke --dir publisher 12D3":                      {"whole peer ID", "--operator"},
		"serve --listen " + loopback:                       {"does not exist", "--join INVITE"},
		"serve --dir publisher --listen " + loopback:       {"publisher's folder"},
		"serve --dir s1 --listen 4001":                     {"not an address"},
		"serve --dir s1 --memory 1MB --listen " + loopback: {"needs about", "raise it"},
		"serve s1":                  {"takes only flags"},
		"chat --dir s0 --prompt hi": {"holds stage 0", "invite --client"},
		"chat --join hello":         {"not an invite"},
	} {
		r.start(strings.Fields(command)...).fails(words...)
	}
	if left, _ := os.ReadDir(r.path("gimbal")); len(left) > 0 {
		t.Errorf("the failures left %v", left)
	}
}

func TestASecondDemoPublishesNothing(t *testing.T) {
	r := newRing(t)
	demo := func() (p *process, manifests map[string]string) {
		p = r.start("demo", "--model", "model", "--quant", "f32", "--temperature", "0", "--max-tokens", "16", "--prompt", prompt)
		p.succeeds()
		manifests = map[string]string{}
		for path, data := range r.files("gimbal") {
			if name := folder.Name(filepath.Base(path)); name == folder.Manifest || name == folder.Grant {
				manifests[path] = string(data)
			}
		}
		return p, manifests
	}
	first, before := demo()
	second, after := demo()
	wantWords(t, first.stderr.String(), "writing stage 2", "stage-1-2", "rotations")
	if strings.Contains(second.stderr.String(), "writing stage") || !maps.Equal(before, after) || len(before) < 12 {
		t.Errorf("the second demo published again, or its peers joined again: %d files, then %d", len(before), len(after))
	}
	if text := first.stdout.String(); len(text) != 17 || text != second.stdout.String() {
		t.Errorf("the answers are %q and %q", text, second.stdout.String())
	}
}

func TestCtrlCFinishesSessionsAndWithdrawsTheRecord(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a test cannot send Ctrl-C here")
	}
	r := newRing(t)
	r.found("--stages", "2")
	guest := r.guest("guest", custody.Client, "--client")
	eventually(t, "stage 1 is advertised", func() bool { return len(guest.advertised(1)) == 1 })

	const tokens = 400
	long := r.start(question("--max-tokens", fmt.Sprint(tokens), "--no-speculation")...)
	eventually(t, "the answer has begun", func() bool { return long.stdout.String() != "" })
	must(t, r.peers["s1"].cmd.Process.Signal(os.Interrupt))
	if text := long.succeeds(); len(text) != tokens+1 {
		t.Errorf("the answer has %d bytes", len(text))
	}
	r.peers["s1"].succeeds()
	wantWords(t, r.peers["s1"].stderr.String(), "finishing sessions")
	if holders := guest.advertised(1); len(holders) > 0 {
		t.Errorf("a peer that left is still advertised: %+v", holders)
	}
	wantWords(t, r.run("status", "--dir", "s1"), "it is not running")
}
