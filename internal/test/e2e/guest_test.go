package e2e

import (
	"cmp"
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/routing/dht"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A guest is a member in the test's own process, which can ask a peer for what peernode never would.
type guest struct {
	folder.Membership
	r         *ring
	t         *testing.T
	host      *p2p.Host
	members   *roster.Roster
	directory *dht.Directory
	// credential is what it shows when it asks for a shard.
	credential custody.Credential
	// runKey, if set, makes its leases another process's.
	runKey peer.ID
}

func (r *ring) guest(name string, role custody.Role, inviteFlags ...string) *guest {
	t := r.t
	t.Helper()
	fits := func(*manifest.Manifest, int) error { return nil }
	self, book, unlock, err := join.Enter(t.Context(), r.folder(name), join.Request{Invite: r.invite(inviteFlags...), OpenDirectory: dht.OpenToJoin, AsClient: role == custody.Client, Fits: fits})
	must(t, err)
	g := &guest{Membership: self, r: r, t: t, credential: custody.Credential{Grant: self.Grant}}
	g.host, err = p2p.New(p2p.Config{Key: self.Key, Book: book})
	must(t, err)
	g.members, err = roster.Open(r.folder(name), self, g.host, nil)
	must(t, err)
	g.directory, err = dht.Open(dht.Config{Host: g.host, Manifest: self.Manifest, Revoked: g.members.Revoked})
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(g.directory.Close(), g.host.Close(), unlock())) })
	return g
}

func (g *guest) advertised(stage int) []dht.Holder {
	holders, err := g.directory.Holders(g.t.Context(), stage, dht.MaxHolders)
	must(g.t, err)
	return holders
}

// lease is signed with the entry's key, as the entry would sign it.
func (g *guest) lease(ends time.Time) {
	entry, err := g.r.folder("s0").Membership()
	must(g.t, err)
	tenancy, err := custody.NewTenancy(entry.Key, entry.Grant, g.Member, cmp.Or(g.runKey, g.members.RunKey()), ends)
	must(g.t, err)
	g.credential.Tenancy = &tenancy
	must(g.t, g.members.Lease(g.ID, tenancy))
}

func (g *guest) locate(name string) peer.ID {
	contacts, err := p2p.ParsePeers(g.r.status(name).Addrs, "")
	must(g.t, err)
	g.host.Learn(contacts[0])
	return contacts[0].ID
}

func (g *guest) greet(name string) peer.ID {
	id := g.locate(name)
	_, err := g.members.Greet(g.t.Context(), id)
	must(g.t, err)
	return id
}

// fetchShard returns the refusal, or "" once it has the whole shard.
func (g *guest) fetchShard(from string, stage int) string {
	g.t.Helper()
	download := transfer.Download{
		Host: g.host, Path: g.t.TempDir() + "/shard", Content: g.Manifest.Stages[stage].Shard,
		Credential: func() custody.Credential { return g.credential },
	}
	err := download.Fetch(g.t.Context(), []peer.ID{g.locate(from)})
	if err == nil {
		must(g.t, transfer.Check(download.Path, download.Content))
		return ""
	}
	if part, _ := os.ReadFile(download.Path + ".part"); len(part) > 0 || wire.CodeOf(err) != wire.Denied {
		g.t.Errorf("got %d bytes, and %v", len(part), err)
	}
	return err.Error()
}

func lineOf(id protocol.ID) wire.Line {
	line := control.Line()
	line.Protocol = id
	return line
}

// askForPort returns the reason for the refusal, or "" once it has been handed a port.
func (g *guest) askForPort(from string) string {
	g.t.Helper()
	channel, err := lineOf(wire.ID("link")).Open(g.t.Context(), g.host, g.greet(from))
	if err != nil {
		return err.Error()
	}
	defer channel.Close(nil)
	defer time.AfterFunc(patience, func() { channel.Close(context.DeadlineExceeded) }).Stop()
	presence, err := g.members.Present(channel.Peer())
	must(g.t, err)
	channel.Send(wire.FirstKind, map[string]any{"kind": mesh.KindRequest, "side": transform.Out, "presence": presence})
	for {
		packet, err := channel.Receive()
		must(g.t, err)
		var message mesh.Message
		must(g.t, packet.Decode(&message))
		switch {
		case len(packet.Body) > 0:
			return ""
		case message.Kind == mesh.KindDeny:
			return string(message.Reason)
		}
	}
}

// askForService plays an entry that opens a session and gives no lease. It returns the holder's refusal.
func (g *guest) askForService(from string) string {
	g.t.Helper()
	outcomes := make(chan control.Outcome, 1)
	control.Line().Serve(g.host, nil, func(channel *wire.Channel) {
		channel.Send(control.KindOpen, control.Open{Tokens: 1})
		for packet, err := channel.Receive(); err == nil; packet, err = channel.Receive() {
			var outcome control.Outcome
			if packet.Kind == control.KindOpened && packet.Decode(&outcome) == nil && len(outcomes) == 0 {
				outcomes <- outcome
			}
		}
	})
	g.greet(from)
	eventually(g.t, "the holder answers", func() bool { return len(outcomes) > 0 })
	if outcome := <-outcomes; outcome.Refusal != nil {
		return outcome.Refusal.Error()
	}
	return ""
}
