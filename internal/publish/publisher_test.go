package publish

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/text/encoding/unicode"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/transform"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %q", err, words)
	}
}

func tinyOptions(t *testing.T) Options {
	o := Options{Model: filepath.Join(t.TempDir(), "tiny"), Out: filepath.Join(t.TempDir(), "out")}
	must(t, testmodel.Write(o.Model, 1))
	return o
}

// openOffline knows no address, so it dials nothing.
func openOffline(t *testing.T, o Options) *Publisher {
	if !folder.Dir(Dir(o.Out)).Has(folder.Book) {
		_, err := Publish(t.Context(), o)
		must(t, err)
	}
	p, err := Open(t.Context(), Config{Dir: o.Out})
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p
}

func TestAFailedPublicationLeavesNothing(t *testing.T) {
	short := filepath.Join(t.TempDir(), "short.txt")
	must(t, os.WriteFile(short, []byte("Hello"), 0o600))
	for _, c := range []struct {
		want, cancelAt string
		change         func(*Options)
	}{
		{"can never be open", "", func(o *Options) { o.Open = []int{0} }},
		{"must be outside", "", func(o *Options) { o.Recovery = filepath.Join(Dir(o.Out), "recovery.json") }},
		{"already exists", "", func(o *Options) { o.Recovery = o.Model }},
		{"cannot be written", "", func(o *Options) { o.Recovery = filepath.Join(o.Model, "config.json", "x") }},
		{"a fixed port", "", func(o *Options) { o.Peers = []string{"127.0.0.1:0"} }},
		{"others can reach", "", func(o *Options) { o.Peers = []string{":4001"} }},
		{"not an address", "", func(o *Options) { o.Peers = []string{"4001"} }},
		{"--token-price", "", func(o *Options) { o.Prices = &manifest.Prices{Token: 1 << 60} }},
		{"only for --quant q4_0", "", func(o *Options) { o.Calibration = short }},
		{"gives 5 tokens", "", func(o *Options) { o.Quant, o.Calibration = model.Q4_0, short }},
		{"--calibration: open", "", func(o *Options) { o.Quant, o.Calibration = model.Q4_0, short+".absent" }},
		{"canceled", "writing stage 1", func(o *Options) { o.Recovery = filepath.Join(o.Out, "recovery.json") }},
		{"canceled", "calibrating stage 1", func(o *Options) { o.Quant = model.Q4_0 }},
	} {
		o := tinyOptions(t)
		ctx, cancel := context.WithCancel(t.Context())
		o.Progress = func(step string, _, _ int64) {
			if step == c.cancelAt {
				cancel()
			}
		}
		c.change(&o)
		_, err := Publish(ctx, o)
		cancel()
		wantError(t, err, c.want)
		if left, _ := os.ReadDir(o.Out); len(left) > 0 {
			t.Errorf("%s: left %v", c.want, left)
		}
	}
}

func TestEachFolderHasOnlyItsOwnSecrets(t *testing.T) {
	o := tinyOptions(t)
	o.Recovery = filepath.Join(t.TempDir(), "recovery.json")
	must(t, os.MkdirAll(filepath.Join(o.Out, siteName, "stage-1", "from a killed run"), 0o700))
	m, err := Publish(t.Context(), o)
	must(t, err)
	for dir, want := range map[string]string{
		o.Out:              "publisher stage-0 stage-1 stage-2",
		Dir(o.Out):         "book.json identity.json lock manifest.json norms peers.json recovery-key.json text.json",
		StageDir(o.Out, 0): "grant.json identity.json links lock manifest.json peers.json recovery-key.json shard.gguf text.json",
		StageDir(o.Out, 1): "grant.json identity.json links lock manifest.json peers.json recovery-key.json shard.gguf",
	} {
		var names []string
		files, err := os.ReadDir(dir)
		for _, file := range files {
			names = append(names, file.Name())
		}
		if got := strings.Join(names, " "); err != nil || got != want {
			t.Errorf("%s has %s, want %s: %v", dir, got, want, err)
		}
	}
	if m.Name != "tiny" || bytes.Contains(m.Signed.Payload, []byte(filepath.Base(filepath.Dir(filepath.Dir(o.Model))))) {
		t.Error("the public manifest gives the publisher's path away")
	}
}

func TestAnOperatorKeepsOneStageHoweverTheNameIsTyped(t *testing.T) {
	o := tinyOptions(t)
	p := openOffline(t, o)
	first, err := p.Invite(t.Context(), Offer{Role: custody.Holder, Stage: new(2), Operator: "Zoë Groß"})
	must(t, errors.Join(err, p.Close()))
	p = openOffline(t, o)
	for _, typed := range []string{"zoë groß", " ZOE\u0308  GROSS\r\n", "\ufeffZoë\u00a0Groß\u200b", "founder-2"} {
		_, err := p.Invite(t.Context(), Offer{Role: custody.Holder, Stage: new(1), Operator: typed})
		wantError(t, err, "use --stage 2")
		if again, err := p.Invite(t.Context(), Offer{Role: custody.Holder, Operator: typed}); err != nil || again.Stage != 2 {
			t.Errorf("%q got stage %d: %v", typed, again.Stage, err)
		}
	}
	if ids, err := p.Targets(nil, "ZOË GROSS"); err != nil || len(ids) != 4 || ids[0] != first.ID {
		t.Errorf("the operator has invites %v: %v", ids, err)
	}
	for want, offer := range map[string]Offer{
		"stages 0 to 2": {Role: custody.Holder, Stage: new(3), Operator: "bob"},
		"at most 64":    {Role: custody.Client, Operator: strings.Repeat("a", 65)},
		"printable":     {Role: custody.Client, Operator: "\x1b"},
		"no open stage": {Role: custody.OpenHolder},
	} {
		_, err := p.Invite(t.Context(), offer)
		wantError(t, err, want)
	}
}

func TestOnlyAnUnshieldedEntryGoesToAnotherOperator(t *testing.T) {
	o, offer := tinyOptions(t), Offer{Role: custody.Holder, Stage: new(0), Operator: "ada"}
	shielded := openOffline(t, o)
	_, err := shielded.Invite(t.Context(), offer)
	wantError(t, err, "shielded")
	own, err := shielded.Invite(t.Context(), Offer{Role: custody.Holder, Stage: new(0)})
	if err != nil || own.Operator != OwnOperator || !strings.Contains(own.Notes[0], "only on your own machines") {
		t.Errorf("got %+v: %v", own.Notes, err)
	}
	o.Out, o.Unshielded = t.TempDir(), true
	if invitation, err := openOffline(t, o).Invite(t.Context(), offer); err != nil || invitation.Operator != "ada" {
		t.Errorf("got %+v: %v", invitation.Invite, err)
	}
}

func TestARevocationIsKeptUntilItCanBeDelivered(t *testing.T) {
	o := tinyOptions(t)
	p := openOffline(t, o)
	invitation, err := p.Invite(t.Context(), Offer{Role: custody.Client})
	must(t, err)
	entry := p.Manifest.Entry
	ids, err := p.Targets([]string{`"` + entry.String() + "\",\r\n", "/ip4/192.0.2.7/tcp/1/p2p/" + entry.String(), "> " + invitation.Line}, "")
	if want := []peer.ID{entry, entry, invitation.ID}; err != nil || !slices.Equal(ids, want) {
		t.Fatalf("got %v, want %v: %v", ids, want, err)
	}
	_, err = p.Targets([]string{invitation.Line[:100]}, "")
	wantError(t, err, "cut short")
	_, err = p.Targets(nil, "nobody")
	wantError(t, err, "no invite was written")
	_, err = openOffline(t, tinyOptions(t)).Targets([]string{invitation.Line}, "")
	wantError(t, err, "another model")

	_, err = p.Revoke(t.Context(), ids, false)
	wantError(t, err, "saved but not yet in force")
	must(t, p.Close())
	_, err = openOffline(t, o).Invite(t.Context(), Offer{Role: custody.Client})
	wantError(t, err, "no entry that is still a member")
}

func sampleRecovery(t testing.TB) (path, content string, m *manifest.Manifest, seed *transform.Secret) {
	path, m, seed = filepath.Join(t.TempDir(), "recovery.json"), manifesttest.Publish(t, manifesttest.Description()), &transform.Secret{0xab, 0xcd, 0xef}
	must(t, saveRecovery(path, m, seed))
	data, err := os.ReadFile(path)
	must(t, err)
	return path, string(data), m, seed
}

func TestTheRecoveryFileAsPeopleSaveAndTypeIt(t *testing.T) {
	path, content, m, seed := sampleRecovery(t)
	windows := strings.ReplaceAll(content, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	must(t, err)
	for saved, want := range map[string]string{
		"\ufeff" + windows:       "",
		utf16:                    "",
		strings.ToUpper(content): "",
		strings.Replace(content, "abcdef", " ab cd ef ", 1): "",
		strings.Replace(content, "abcdef", "abcdfe", 1):     "typing mistake",
		strings.Replace(content, "abcdef", "abcd", 1):       "typing mistake",
		strings.Replace(content, "bafk", "bafl", 1):         "its model should be " + m.CID.String(),
		strings.Replace(content, ": 1", ": 2", 1):           "upgrade peernode",
		content[:len(content)-4]:                            "not a whole recovery file",
		"{}":                                                "not a whole recovery file",
	} {
		must(t, os.WriteFile(path, []byte(saved), 0o600))
		got, err := loadRecovery(path, m)
		if want == "" && (err != nil || *got != *seed) || want != "" && (err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "00000000")) {
			t.Errorf("%q: got %v, want %q and no part of the seed", saved, err, want)
		}
	}
}

func FuzzRecoveryFile(f *testing.F) {
	path, content, m, seed := sampleRecovery(f)
	f.Add([]byte(content))
	f.Fuzz(func(t *testing.T, data []byte) {
		must(t, os.WriteFile(path, data, 0o600))
		if got, err := loadRecovery(path, m); err == nil && *got != *seed {
			t.Fatal("a changed seed passed its check")
		}
	})
}
