package links

import (
	"log/slog"
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
)

// dropRevoked erases the links with revoked peers, and closes their channels.
func (l *Links) dropRevoked() {
	l.noteInvites()
	for _, info := range l.View().Links {
		if l.Members.Revoked(custody.Member{ID: info.Neighbour, Invite: l.invites.byNeighbour[info.Neighbour.String()]}) {
			l.mesh.Revoke(info.Neighbour)
		}
	}
	for _, channel := range l.channels {
		if l.Members.IsRevoked(channel.Peer()) {
			l.mesh.Revoke(channel.Peer())
		}
	}
}

// noteInvites keeps each neighbour's invite on disk. A revocation may name only the invite, and may come when the
// neighbour has long been silent or this peer has restarted.
func (l *Links) noteInvites() {
	invites := map[string]peer.ID{}
	for _, info := range l.mesh.Links() {
		key := info.Neighbour.String()
		invite := l.invites.byNeighbour[key]
		if standing, _ := l.Members.Standing(info.Neighbour); standing.Invite != "" {
			invite = standing.Invite
		}
		if invite != "" {
			invites[key] = invite
		}
	}
	l.invites.set(invites, time.Now())
}

// The loop turns for every message, so a write that failed waits this long to be tried again.
const inviteRetry = time.Second

// savedInvites holds the neighbours' invites. They are in force even while they cannot be saved.
type savedInvites struct {
	dir         folder.Dir
	log         *slog.Logger
	byNeighbour map[string]peer.ID
	failed      time.Time // zero if the last write succeeded
}

func (s *savedInvites) set(invites map[string]peer.ID, now time.Time) {
	failing := !s.failed.IsZero()
	if maps.Equal(invites, s.byNeighbour) && (!failing || now.Sub(s.failed) < inviteRetry) {
		return
	}
	s.byNeighbour, s.failed = invites, time.Time{}
	if err := s.dir.Write(folder.Neighbours, invites); err != nil {
		if s.failed = now; !failing {
			s.log.Warn("the neighbours' invites are not saved", "error", err)
		}
	}
}
