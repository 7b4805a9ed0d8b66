package links

import (
	"maps"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
)

// dropRevoked erases the links with revoked peers, and closes their channels.
func (l *Links) dropRevoked() {
	l.noteInvites()
	for _, info := range l.View().Links {
		if l.Members.Revoked(custody.Member{ID: info.Neighbour, Invite: l.invites[info.Neighbour.String()]}) {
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
		invite := l.invites[key]
		if standing, _ := l.Members.Standing(info.Neighbour); standing.Invite != "" {
			invite = standing.Invite
		}
		if invite != "" {
			invites[key] = invite
		}
	}
	if maps.Equal(invites, l.invites) {
		return
	}
	l.invites = invites
	if err := l.Dir.Write(folder.Neighbours, invites); err != nil {
		l.Log.Warn("the neighbours' invites are not saved", "error", err)
	}
}
