package links

import (
	"encoding/json"
	"errors"
	"log/slog"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// meshHost is what the mesh sees of the node. Its methods run on the loop.
type meshHost struct{ *Links }

func (h meshHost) Send(conn mesh.Conn, message mesh.Message) {
	channel := h.channels[conn]
	if channel == nil {
		return
	}
	sent := meshPacket{Message: message}
	var err error
	if message.Kind == mesh.KindRequest {
		sent.Presence, err = h.Members.Present(channel.Peer())
	}
	packet, encodeErr := wire.NewPacket(kindMesh, sent, message.Body)
	if err = errors.Join(err, encodeErr); err != nil {
		channel.Close(err)
		return
	}
	packet.Secret = true
	channel.SendPacket(packet)
}

func (h meshHost) Drop(conn mesh.Conn, reason string) {
	if channel := h.channels[conn]; channel != nil {
		delete(h.channels, conn)
		channel.Evict(wire.Refuse(wire.Denied, "%s", reason))
	}
}

func (h meshHost) Compute(work, done func()) {
	h.running.Go(func() {
		work()
		h.do(done)
	})
}

func (h meshHost) Serve(id transform.LinkID, side transform.Side, neighbour peer.ID, epoch transform.EpochID, p *transform.Port) {
	h.path.serve(id, side, neighbour, epoch, engine.NewPort(p.Matrix(), h.width, h.Self.Manifest.Quant))
}

func (h meshHost) Retire(id transform.LinkID, epoch transform.EpochID) { h.path.retire(id, epoch) }

func (h meshHost) Leased(id peer.ID) bool { return h.Members.Leased(id) }

func (h meshHost) Credential(id peer.ID) []byte {
	encoded, _ := json.Marshal(h.Members.Credential(id)) // Without it, the neighbour refuses the fork.
	return encoded
}

func (h meshHost) CheckCredential(encoded []byte) (peer.ID, int, error) {
	var credential custody.Credential
	if err := json.Unmarshal(encoded, &credential); err != nil {
		return "", 0, err
	}
	standing, err := h.Members.Check(credential)
	if err == nil && (!h.Self.Manifest.InRing(standing.Stage) || !h.Members.IsLeased(standing)) {
		err = errors.New("the recipient has no current lease on a stage of the ring")
	}
	if err == nil && !h.Approvals.Admits(standing.Stage, standing.ID) {
		err = errors.New("the holders of the recipient's stage have not approved it")
	}
	return standing.ID, standing.Stage, err
}

func (h meshHost) Event(event mesh.Event) {
	level := slog.LevelInfo
	switch event.Kind {
	case mesh.EventRotated, mesh.EventRefused:
		level = slog.LevelDebug
	case mesh.EventCopy, mesh.EventStore:
		level = slog.LevelWarn
	case mesh.EventRival:
		level = slog.LevelWarn
		h.Contested.Send()
	}
	h.Log.Log(h.ctx, level, event.Detail, "link", event.Side.Direction(), "peer", p2p.Short(event.Peer))
}
