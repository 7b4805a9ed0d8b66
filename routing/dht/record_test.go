package dht

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
	"github.com/gimbal/gimbal/routing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A publication's keys follow from their names, so that a fuzzer's processes agree on them.
type publication struct {
	testing.TB
	manifest *manifest.Manifest
	members  *int
}

func publish(t testing.TB, name string) publication {
	d := manifesttest.Description()
	d.Name = name
	return publication{t, manifesttest.Publish(t, d), new(int)}
}

func (p publication) member(role custody.Role, stage int) folder.Membership {
	*p.members++
	publisher, _ := manifesttest.Key("publisher")
	key, id := manifesttest.Key(strconv.Itoa(*p.members))
	invite := custody.Invite{Role: role, Stage: stage, Expires: time.Now().Add(time.Hour)}
	grant, err := custody.Found(p.manifest, publisher, id, invite, rand.NewChaCha8([32]byte{byte(*p.members)}))
	must(p, err)
	member, err := grant.Verify(p.manifest)
	must(p, err)
	return folder.Membership{Member: member, Key: key, Manifest: p.manifest, Grant: grant}
}

// sign returns a member's honest record, after a change.
func (p publication) sign(self folder.Membership, change func(*record)) []byte {
	r := record{Grant: self.Grant, Capacity: routing.Capacity{Stage: self.Stage, Speed: 50}, Addrs: []string{"/ip4/192.0.2.7/tcp/1"}, Expires: time.Now().Add(time.Minute)}
	change(&r)
	value, err := signed.Sign(self.Key, r)
	must(p, err)
	data, err := json.Marshal(value)
	must(p, err)
	return data
}

func unchanged(*record) {}

func (p publication) validator(revoked peer.ID) *validator {
	return &validator{manifest: p.manifest, revoked: func(m custody.Member) bool { return m.ID == revoked }, now: time.Now}
}

func TestBadRecordsAreRefused(t *testing.T) {
	p := publish(t, "model")
	self, other, revoked, client := p.member(custody.Holder, 1), p.member(custody.Holder, 1), p.member(custody.Holder, 1), p.member(custody.Client, 0)
	foreigner := publish(t, "another").member(custody.Holder, 1)
	v := p.validator(revoked.ID)
	if holder, err := v.open(keyOf(self.ID), p.sign(self, unchanged)); err != nil || holder.ID != self.ID || holder.Capacity.Speed != 50 {
		t.Fatalf("an honest record gives %+v, %v", holder, err)
	}
	var altered signed.Value[record]
	must(t, json.Unmarshal(p.sign(self, unchanged), &altered))
	altered.Payload = bytes.Replace(altered.Payload, []byte("192.0.2.7"), []byte("192.0.2.8"), 1)
	forged, err := json.Marshal(altered)
	must(t, err)
	for name, c := range map[string]struct {
		under peer.ID
		data  []byte
		want  string
	}{
		"forged":          {self.ID, forged, "signature"},
		"another's key":   {other.ID, p.sign(self, unchanged), "another peer's key"},
		"another's grant": {self.ID, p.sign(self, func(r *record) { r.Grant = other.Grant }), "another key or stage"},
		"another stage":   {self.ID, p.sign(self, func(r *record) { r.Capacity.Stage = 0 }), "another key or stage"},
		"another model":   {foreigner.ID, p.sign(foreigner, unchanged), "model"},
		"a client's":      {client.ID, p.sign(client, unchanged), "another key or stage"},
		"expired":         {self.ID, p.sign(self, func(r *record) { r.Expires = time.Now().Add(-time.Second) }), "expired"},
		"immortal":        {self.ID, p.sign(self, func(r *record) { r.Expires = time.Now().Add(2 * maxRecordLife) }), "too long"},
		"revoked":         {revoked.ID, p.sign(revoked, unchanged), "revoked"},
		"too fast":        {self.ID, p.sign(self, func(r *record) { r.Capacity.Speed = 2 * maxSpeed }), "speed"},
		"too large":       {self.ID, p.sign(self, func(r *record) { r.Addrs[0] = strings.Repeat("x", maxRecordBytes) }), "malformed"},
	} {
		if err := v.Validate(keyOf(c.under), c.data); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestARecordThatOncePassedStillExpiresAndIsRevoked(t *testing.T) {
	p := publish(t, "model")
	self, v := p.member(custody.Holder, 1), p.validator("")
	data := p.sign(self, unchanged)
	must(t, v.Validate(keyOf(self.ID), data))
	v.revoked = func(custody.Member) bool { return true }
	if err := v.Validate(keyOf(self.ID), data); !errors.Is(err, custody.ErrRevoked) {
		t.Errorf("after a revocation: %v", err)
	}
	v.now = func() time.Time { return time.Now().Add(2 * time.Minute) }
	if err := v.Validate(keyOf(self.ID), data); err == nil || !strings.Contains(err.Error(), "expired") {
		t.Errorf("later: %v", err)
	}
}

func TestTheNewestValidRecordIsSelected(t *testing.T) {
	p := publish(t, "model")
	self := p.member(custody.Holder, 1)
	lasting := func(d time.Duration) []byte { return p.sign(self, func(r *record) { r.Expires = time.Now().Add(d) }) }
	if best, err := p.validator("").Select(keyOf(self.ID), [][]byte{lasting(time.Minute), lasting(2 * time.Minute), lasting(2 * maxRecordLife), nil}); best != 1 || err != nil {
		t.Errorf("got %d, %v", best, err)
	}
}

func nobody(custody.Member) bool { return false }

// serve opens a directory on loopback that knows one other.
func (p publication) serve(self folder.Membership, known *Directory, revoked func(custody.Member) bool) *Directory {
	book, err := p2p.OpenBook(folder.Dir(p.TempDir()))
	must(p, err)
	if known != nil {
		book.Give(known.host.Contact())
	}
	h, err := p2p.New(p2p.Config{Key: self.Key, Book: book, Listen: []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/tcp/0")}})
	must(p, err)
	d, err := Open(Config{Host: h, Manifest: p.manifest, Revoked: revoked})
	must(p, err)
	p.Cleanup(func() { must(p, errors.Join(d.Close(), h.Close())) })
	return d
}

func TestOnlyAStagesOwnHoldersAreListed(t *testing.T) {
	p := publish(t, "model")
	honest, revoked, leaver, pretender := p.member(custody.Holder, 1), p.member(custody.Holder, 1), p.member(custody.Holder, 1), p.member(custody.Holder, 2)
	asker := p.serve(p.member(custody.Holder, 0), nil, p.validator(revoked.ID).revoked)
	for _, self := range []folder.Membership{honest, revoked, leaver, pretender} {
		d := p.serve(self, asker, nobody)
		must(t, d.publish(t.Context(), self, record{Capacity: routing.Capacity{Stage: self.Stage}}, false))
		must(t, d.dht.Provide(t.Context(), p.manifest.Stages[1].Shard.CID, true))
		if self.ID == leaver.ID {
			must(t, d.Withdraw(t.Context(), self))
		}
	}
	if got, err := asker.Holders(t.Context(), 1, MaxHolders); err != nil || len(got) != 1 || got[0].ID != honest.ID {
		t.Errorf("got %+v, %v; want only %s", got, err, honest.ID)
	}
}

func TestADeadEntrysRecordDoesNotEndTheSearchForALiveOne(t *testing.T) {
	p := publish(t, "model")
	dead, live := p.member(custody.Holder, 0), p.member(custody.Holder, 0)
	keeper := p.serve(p.member(custody.Holder, 1), nil, nobody)
	for i, self := range []folder.Membership{dead, live} {
		d := p.serve(self, keeper, nobody)
		must(t, d.publish(t.Context(), self, record{}, false))
		for listed := []Holder(nil); len(listed) <= i; listed, _ = keeper.Holders(t.Context(), 0, MaxHolders) { // Provide waits for no reply.
			must(t, d.dht.Provide(t.Context(), providerKey(p.manifest, 0), true))
		}
		if self.ID == dead.ID {
			must(t, d.host.Network().Close())
		}
	}
	slow := sync.OnceFunc(func() { time.Sleep(stragglerWait * 3 / 2) })
	asker := p.serve(p.member(custody.Holder, 2), keeper, func(m custody.Member) bool {
		if m.ID == live.ID {
			slow()
		}
		return false
	})
	if got, err := asker.Holders(t.Context(), 0, p2p.MaxEntries); err != nil || !slices.ContainsFunc(got, func(h Holder) bool { return h.ID == live.ID }) {
		t.Errorf("got %+v, %v; want %s among them", got, err, live.ID)
	}
}

func TestADroppedPeerThatStaysConnectedIsTakenBack(t *testing.T) {
	p := publish(t, "model")
	other := p.serve(p.member(custody.Holder, 0), nil, nobody)
	d := p.serve(p.member(custody.Holder, 1), other, nobody)
	for range 20 { // At first the DHT's own checks may put it back.
		must(t, d.connect(t.Context()))
		d.dht.RoutingTable().RemovePeer(other.host.ID())
	}
}

// The fuzzer also signs what it makes, as a hostile member would, or it would never get past the signature.
func FuzzRecord(f *testing.F) {
	p := publish(f, "model")
	self, v := p.member(custody.Holder, 1), p.validator("")
	var honest signed.Value[record]
	must(f, json.Unmarshal(p.sign(self, unchanged), &honest))
	f.Add(p.sign(self, unchanged))
	f.Add(honest.Payload)
	f.Fuzz(func(t *testing.T, data []byte) {
		signature, err := self.Key.Sign(append([]byte(record{}.Domain()+"\x00"), data...))
		must(t, err)
		wrapped, err := json.Marshal(signed.Value[record]{Signer: self.ID, Payload: data, Signature: signature})
		must(t, err)
		for _, candidate := range [][]byte{data, wrapped} {
			holder, err := v.open(keyOf(self.ID), candidate)
			if err != nil {
				continue
			}
			if holder.ID != self.ID || holder.Capacity.Stage != 1 || holder.Capacity.Speed < 0 || len(holder.Contact.Multiaddrs()) > p2p.MaxAddrs {
				t.Errorf("accepted %+v", holder)
			}
		}
	})
}
