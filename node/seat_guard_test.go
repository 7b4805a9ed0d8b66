package node_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// bareMember greets every running peer with the grant in a folder, and runs nothing else.
func (r *ring) bareMember(name string) (*p2p.Host, *roster.Roster, map[string]peer.ID) {
	t, dir := r.t, folder.Dir(r.Dir(name))
	self, err := dir.Membership()
	must(t, err)
	book, err := p2p.OpenBook(folder.Dir(t.TempDir()))
	must(t, err)
	host, err := p2p.New(p2p.Config{Key: self.Key, Book: book})
	must(t, err)
	t.Cleanup(func() { must(t, host.Close()) })
	members, err := roster.Open(dir, self, host, nil)
	must(t, err)
	ids := map[string]peer.ID{}
	for _, p := range r.Peers() {
		contacts, err := p2p.ParsePeers(p.Status().Addrs, "")
		must(t, err)
		host.Learn(contacts[0])
		ids[p.Name] = contacts[0].ID
		_, err = members.Greet(t.Context(), contacts[0].ID)
		must(t, err)
	}
	return host, members, ids
}

func TestASeatsFolderGivesNoOtherShareNoLinkAndNoSecondRun(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Blind, o.Publish.Stages, o.Peer.Rotate = "1-3", 2, 0 })
	code := func() string {
		files, _ := filepath.Glob(filepath.Join(folder.Dir(r.Dir("seat-a1")).Path(folder.RollingCodes), "*.json"))
		for _, file := range files {
			if data, _ := os.ReadFile(file); !strings.Contains(string(data), "next") {
				return string(data)
			}
		}
		return ""
	}
	r.eventually("the seat has a rolling code", func() bool { return code() != "" })
	must(t, r.Stop("seat-a1"))
	first := code()
	must(t, os.CopyFS(r.Dir("backup"), os.DirFS(r.Dir("seat-a1"))))
	_, err := r.Run(t.Context(), "seat-a1", "")
	must(t, errors.Join(err, r.WaitServing(t.Context())))
	r.eventually("the code has rolled", func() bool { now := code(); return now != "" && now != first })
	must(t, r.Stop("seat-a1"))
	backup, err := r.Run(t.Context(), "backup", "")
	must(t, err)
	r.eventually("the backup is refused", func() bool { return strings.Contains(backup.Status().Why, "stale copy") })
	must(t, r.Stop("backup"))

	// With two ring stages, the numbers of seats a1 and a2 are those of stages 0 and 1 modulo the ring.
	host, members, ids := r.bareMember("seat-a1")
	for name, protocol := range map[string]string{"seat-a2": "products", "stage-0": "link", "stage-1": "link"} {
		line := wire.Line{Protocol: wire.ID(protocol), MaxPacket: 1, MaxQueue: 1, Packets: wire.Rate{PerSecond: 1, Burst: 1}}
		if _, err := line.Open(t.Context(), host, ids[name]); wire.CodeOf(err) != wire.Denied {
			t.Errorf("opening %q at %s gave %v", protocol, name, err)
		}
	}
	download := transfer.Download{Host: host, Path: filepath.Join(t.TempDir(), "shard"), Content: r.Manifest.Stages[0].Shard, Credential: members.OwnCredential}
	if err := download.Fetch(t.Context(), []peer.ID{ids["stage-0"]}); err == nil || !strings.Contains(err.Error(), "stage") {
		t.Errorf("fetching the entry's shard gave %v", err)
	}
}
