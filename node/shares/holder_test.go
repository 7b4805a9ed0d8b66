package shares

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
	"github.com/gimbal/gimbal/transform/refresh"
	"github.com/gimbal/gimbal/transform/sharestore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type member struct {
	folder.Membership
	dir     folder.Dir
	host    *p2p.Host
	members *roster.Roster
}

func newMember(t *testing.T, m *manifest.Manifest, name string, invite custody.Invite) *member {
	publisher, _ := manifesttest.Key("publisher")
	key, id := manifesttest.Key(name)
	invite.Operator = name
	grant, err := custody.Found(m, publisher, id, invite, rand.Reader)
	must(t, err)
	p := &member{Membership: folder.Membership{Key: key, Manifest: m, Grant: grant}, dir: folder.Dir(t.TempDir())}
	p.Member, err = grant.Verify(m)
	must(t, err)
	book, err := p2p.OpenBook(p.dir)
	must(t, err)
	p.host, err = p2p.New(p2p.Config{Key: key, Book: book, Listen: []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/tcp/0")}})
	must(t, err)
	t.Cleanup(func() { must(t, p.host.Close()) })
	p.members, err = roster.Open(p.dir, p.Membership, p.host, nil)
	must(t, err)
	return p
}

// newStage returns a blind stage's entry, and a function that makes a holder of one of its seats.
func newStage(t *testing.T) (_ blind.Layout, entry *member, seated func(name string, seat int, lease time.Duration) *member) {
	d := manifesttest.Description()
	d.Shielded, d.Blind = true, []manifest.BlindStage{{Layers: model.Range{First: 1, End: 2}}}
	d.Version = d.Format()
	m := manifesttest.Publish(t, d)
	layout, err := blind.NewLayout(m.Config, m.Blind[0].Layers)
	must(t, err)
	entry = newMember(t, m, "entry", custody.Invite{Role: custody.Holder})
	return layout, entry, func(name string, seat int, lease time.Duration) *member {
		p := newMember(t, m, name, custody.Invite{Role: custody.Holder, Stage: m.SeatStage(manifest.Seat{Number: seat})})
		tenancy, err := custody.NewTenancy(entry.Key, entry.Grant, p.Member, p.members.RunKey(), time.Now().Add(lease))
		must(t, errors.Join(err, p.members.Lease(p.ID, tenancy)))
		return p
	}
}

func TestOnlyEntriesAndListedLeasedHoldersOfTheSeatGetAShare(t *testing.T) {
	layout, entry, seated := newStage(t)
	m := entry.Manifest
	sponsor, joiner, lapsed, neighbour := seated("sponsor", 1, time.Hour), seated("joiner", 1, time.Hour), seated("lapsed", 1, -time.Hour), seated("neighbour", 2, time.Hour)
	unlisted, client := seated("unlisted", 1, time.Hour), newMember(t, m, "client", custody.Invite{Role: custody.Client})

	listed := []refresh.Holder{{ID: unlisted.ID, Seat: 2}} // Its key had another seat then.
	for _, p := range []*member{sponsor, joiner, lapsed, neighbour, client} {
		listed = append(listed, refresh.Holder{ID: p.ID, Seat: 1})
	}
	record, err := refresh.NewDeal(listed, time.Now(), rand.Reader)
	must(t, err)
	share := bytes.Repeat([]byte{7}, int(layout.Bytes()))
	w, err := sharestore.Create(sponsor.dir.Path(folder.Shares), 1, record)
	must(t, err)
	_, err = w.Write(share)
	must(t, errors.Join(err, w.Finish()))
	h, err := StartHolder(HolderConfig{Dir: sponsor.dir, Self: sponsor.Membership, Layout: layout, Host: sponsor.host, Members: sponsor.members, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer h.Close()

	ask := func(p, shown *member, epoch refresh.Epoch, offset int64, want wire.Code) {
		t.Helper()
		p.host.Learn(sponsor.host.Contact())
		reply, err := h.chunks.Do(t.Context(), p.host, sponsor.ID, chunkRequest{Credential: shown.members.OwnCredential(), Epoch: epoch, Offset: offset})
		if wire.CodeOf(err) != want || bytes.Equal(reply.Bytes, share) != (want == "") {
			t.Errorf("%s got %d bytes and %v, want %q", p.Operator, len(reply.Bytes), err, want)
		}
	}
	epoch := record.Epoch()
	ask(joiner, joiner, epoch, 0, "")
	ask(entry, entry, epoch, 0, "")
	ask(joiner, joiner, refresh.Epoch{1}, 0, wire.Unavailable)
	ask(joiner, joiner, epoch, -1, wire.Invalid)
	ask(joiner, joiner, epoch, layout.Bytes(), wire.Invalid)
	for _, p := range []*member{lapsed, neighbour, unlisted, client} {
		ask(p, p, epoch, 0, wire.Denied)
		ask(p, joiner, epoch, 0, wire.Denied)
		ask(p, entry, epoch, 0, wire.Denied)
	}

	open := func(p *member) (*wire.Channel, error) {
		_, err := p.members.Greet(t.Context(), sponsor.ID)
		must(t, err)
		return ordersLine("").Open(t.Context(), p.host, sponsor.ID)
	}
	if _, err := open(joiner); wire.CodeOf(err) != wire.Denied {
		t.Errorf("a holder may hear another's reports: %v", err)
	}
	line, err := open(entry)
	must(t, err)
	defer line.Close(nil)
	must(t, errors.Join(line.Expect(kindPresent, time.Minute, new(roster.Presence)), line.Expect(kindReport, time.Minute, new(refresh.Report))))

	publisher, _ := manifesttest.Key("publisher")
	for _, p := range []*member{joiner, entry} {
		revocation, err := signed.Sign(publisher, custody.Revocation{Model: m.CID, ID: p.ID})
		must(t, errors.Join(err, sponsor.members.Accept([]signed.Value[custody.Revocation]{revocation})))
		ask(p, p, epoch, 0, wire.Denied)
	}
	line.Send(kindOrder, order{Order: refresh.Order{Commit: refresh.Epoch{0xff}}})
	var done outcome
	if err := line.Expect(kindDone, time.Minute, &done); err != nil || done.Refusal == nil || h.Status().Record == nil {
		t.Errorf("a revoked entry's commit gave %v and %+v", err, done)
	}
}

func TestAJoinerKeepsNothingFromASlowSponsorOrOneWhoseBytesAreOutOfRange(t *testing.T) {
	layout, entry, seated := newStage(t)
	joiner, sponsor := seated("joiner", 1, time.Hour), seated("sponsor", 1, time.Hour)
	h, err := StartHolder(HolderConfig{Dir: joiner.dir, Self: joiner.Membership, Layout: layout, Host: joiner.host, Members: joiner.members, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer h.Close()
	h.chunks.Serve(sponsor.host, nil, func(_ context.Context, _ peer.ID, request chunkRequest) (chunkReply, error) {
		share := make([]byte, layout.Bytes())
		switch request.Epoch {
		case refresh.Record{Time: 1}.Epoch():
			<-t.Context().Done()
		case refresh.Record{Time: 2}.Epoch():
			share[len(share)/2] = 127
		}
		return chunkReply{wire.Body{Bytes: share}}, nil
	})
	entry.host.Learn(joiner.host.Contact())
	_, err = entry.members.Greet(t.Context(), joiner.ID)
	must(t, err)
	for i, c := range []struct {
		within time.Duration
		want   string
	}{{100 * time.Millisecond, "under 1 MB/s"}, {time.Minute, "outside the range"}, {time.Minute, "<nil>"}} {
		fetch := &refresh.Fetch{Record: refresh.Record{Time: uint64(i + 1)}, Sponsor: sponsor.ID}
		err := h.obey(t.Context(), entry.ID, order{refresh.Order{Fetch: fetch}, new(sponsor.host.Contact()), c.within})
		if !strings.Contains(fmt.Sprint(err), c.want) || (h.store.Holdings().Trial != nil) != (err == nil) {
			t.Errorf("got %v and %+v, want %q", err, h.store.Holdings(), c.want)
		}
	}
}
