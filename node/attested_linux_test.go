package node_test

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/attesttest"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/routing/dht"
)

// attestedRing has stages 0 and 2 attested. A peer whose name ends in "entry" is a TDX VM, and any other an SEV-SNP one.
type attestedRing struct {
	*ring
	vendor   *attesttest.Vendor
	recovery string
	guests   sync.Map // by name: how a VM's reports differ from the policy now
}

func startAttestedRing(t *testing.T, lease time.Duration) *attestedRing {
	a, dir := &attestedRing{vendor: attesttest.NewVendor()}, t.TempDir()
	a.recovery = filepath.Join(dir, "recovery")
	policy, err := json.Marshal(attesttest.Policy())
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "policy"), policy, 0o600))
	a.ring = startRing(t, 1, func(o *swarm.Options) {
		o.Publish.Attested, o.Publish.Lease = []int{0, 2}, lease
		o.Publish.Policy, o.Publish.Recovery = filepath.Join(dir, "policy"), a.recovery
		o.Prepare = func(name string, config *node.Config) { config.Hooks = a.hooks(name) }
	})
	return a
}

func (a *attestedRing) hooks(name string) node.Hooks {
	technology := attest.SNP
	if strings.HasSuffix(name, "entry") {
		technology = attest.TDX
	}
	return node.Hooks{Roots: a.vendor.Roots, Machine: func(data [64]byte) (attest.Evidence, error) {
		guest, _ := a.guests.LoadOrStore(name, attesttest.Guest{})
		return a.vendor.Machine(technology, guest.(attesttest.Guest))(data)
	}}
}

func (a *attestedRing) invite(stage int) string {
	line, err := a.Invite(a.t.Context(), publish.Offer{Role: custody.Holder, Stage: &stage, Operator: "cloud"})
	must(a.t, err)
	return line
}

func (a *attestedRing) run(name, invite string) *swarm.Peer {
	p, err := a.Run(a.t.Context(), name, invite)
	must(a.t, err)
	return p
}

func (a *attestedRing) awaitLink(from, to *swarm.Peer) {
	a.eventually(from.Name+" has a verified link with "+to.Name, func() bool {
		return slices.ContainsFunc(from.Status().Links, func(l node.LinkStatus) bool { return l.Peer == to.ID && l.Verified })
	})
}

// recoverMiddle has the publisher give a port to a holder of each attested stage.
func (a *attestedRing) recoverMiddle() error {
	return a.WithPublisher(a.t.Context(), func(p *publish.Publisher) error {
		return p.Recover(a.t.Context(), publish.Recovery{File: a.recovery, Stages: []int{1}, Out: a.t.TempDir()})
	})
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %q", err, words)
	}
}

func TestAttestedVMsTakeOverFromTheFounders(t *testing.T) {
	a := startAttestedRing(t, 6*time.Second)
	request := a.request(8)
	var want []int32
	answers := func(c *client.Client) func() bool { // On a loaded machine, so short a lease may lapse for a moment.
		return func() bool {
			answer, err := c.Generate(t.Context(), request, func(int32) {})
			if err == nil && want == nil {
				want = answer.Tokens
			}
			return err == nil && slices.Equal(answer.Tokens, want)
		}
	}
	a.eventually("the founders answer", answers(a.client))
	opened, err := a.Client(t.Context(), "wary")
	must(t, err)
	must(t, opened.Close())
	wary, err := client.Open(t.Context(), client.Config{Dir: a.Dir("wary"), AttestedEntry: true, Roots: a.vendor.Roots})
	must(t, err)
	defer func() { must(t, wary.Close()) }()
	_, err = wary.Generate(t.Context(), request, func(int32) {})
	wantError(t, err, "you insist on an attested one")

	invite := a.invite(2)
	a.guests.Store("wrong", attesttest.Guest{OtherImage: true})
	_, err = a.Run(t.Context(), "wrong", invite)
	wantError(t, err, "its measurement is bdbd")
	entry, last := a.run("vm-entry", a.invite(0)), a.run("vm-last", invite)
	a.awaitLink(entry, last)
	a.awaitLink(last, entry)
	a.awaitLink(a.Peer("stage-1"), entry)
	a.awaitLink(a.Peer("stage-1"), last)
	must(t, a.Stop("stage-0"))
	must(t, a.Stop("stage-2"))
	a.eventually("the VMs give the founders' answer", answers(wary))

	// The entry that the invite names has gone, and a VM now sponsors.
	again := a.run("vm-again", invite)
	a.awaitLink(entry, again)
	a.awaitLink(a.Peer("stage-1"), again)
	memory := memoryFolder(t, last.ID)
	must(t, a.Stop(last.Name))
	for _, path := range []string{memory, a.Dir(entry.Name), a.Dir(last.Name), a.Dir(again.Name)} {
		if _, err := os.Stat(path); !os.IsNotExist(err) {
			t.Errorf("%s exists: %v", path, err)
		}
	}

	a.guests.Store(again.Name, attesttest.Guest{OldTCB: true})
	a.eventually("its lease lapses, and it says why", func() bool {
		status := again.Status()
		return time.Now().After(status.LeaseEnds) && strings.Contains(status.Why, "below the publisher's policy")
	})
	wantError(t, a.recoverMiddle(), "no holder of stage")
	wantError(t, a.WithPublisher(t.Context(), func(p *publish.Publisher) error {
		_, err := p.Invite(t.Context(), publish.Offer{Role: custody.Holder, Stage: new(2), Operator: "cloud", Life: time.Hour})
		return err
	}), "does not expire")
	a.guests.Delete(again.Name)
	a.eventually("a good report renews it", answers(wary))
	a.eventually("the publisher gives it a port", func() bool { return a.recoverMiddle() == nil })

	a.guests.Store(entry.Name, attesttest.Guest{Debug: true})
	a.eventually("the client and the holders give up on the entry", func() bool {
		_, err := wary.Generate(t.Context(), request, func(int32) {})
		return err != nil && strings.Contains(err.Error(), "no entry") && strings.Contains(a.Peer("stage-1").Status().Why, "no current lease")
	})
}

func memoryFolder(t *testing.T, id string) string {
	paths, _ := filepath.Glob("/dev/shm/gimbal-attested-*")
	for _, path := range paths {
		if _, owner, err := folder.Dir(path).Key(); err == nil && owner.String() == id && folder.Dir(path).Has(folder.Shard) {
			return path
		}
	}
	t.Fatal("the peer's key and shard are not in memory")
	return ""
}

func TestASponsorChecksTheReportItself(t *testing.T) {
	a := startAttestedRing(t, time.Hour)
	enter := func(name string, stage int) (folder.Membership, *p2p.Book) {
		fits := func(*manifest.Manifest, int) error { return nil }
		self, book, unlock, err := join.Enter(t.Context(), folder.Dir(a.Dir(name)), join.Request{Invite: a.invite(stage), OpenDirectory: dht.OpenToJoin, Peers: a.Addrs(), Fits: fits})
		must(t, err)
		must(t, unlock())
		return self, book
	}
	self, book := enter("by-hand", 2)
	pretender, _ := enter("pretender", 0)
	founder, err := folder.Dir(a.Dir("stage-0")).Membership()
	must(t, err)
	sponsor, err := p2p.ParsePeers(a.Peer("stage-2").Status().Addrs, "")
	must(t, err)
	book.Give(sponsor...)
	host, err := p2p.New(p2p.Config{Key: self.Key, Book: book})
	must(t, err)
	defer func() { must(t, host.Close()) }()
	fetchLeasedBy := func(entry folder.Membership) error {
		tenancy, err := custody.NewTenancy(entry.Key, entry.Grant, self.Member, "", time.Now().Add(time.Hour))
		must(t, err)
		download := transfer.Download{
			Host: host, Path: filepath.Join(t.TempDir(), "shard"), Content: a.Manifest.Stages[2].Shard,
			Credential: func() custody.Credential { return custody.Credential{Grant: self.Grant, Tenancy: &tenancy} },
		}
		return download.Fetch(t.Context(), []peer.ID{sponsor[0].ID})
	}

	wantError(t, fetchLeasedBy(founder), "gives no report")
	a.guests.Store("by-hand", attesttest.Guest{Debug: true})
	roster.ServeChallenges(host, a.Manifest, a.hooks("by-hand").Machine, func(peer.ID) bool { return false }, slog.New(slog.DiscardHandler))
	wantError(t, fetchLeasedBy(founder), "debugging on")
	a.guests.Delete("by-hand")
	a.eventually("a good report gets the shard", func() bool { return fetchLeasedBy(founder) == nil })
	wantError(t, fetchLeasedBy(pretender), "no recent report from the entry")

	_, err = a.Run(t.Context(), "by-hand", "")
	wantError(t, err, "good for one run only")
	_, err = node.Start(t.Context(), node.Config{Dir: a.Dir("gpu"), Invite: a.invite(2), Device: "gpu"})
	wantError(t, err, "covers neither a GPU")
}
