package links

import (
	"time"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/mesh"
)

const (
	kindMesh = wire.FirstKind + iota
	kindFrame
	kindGradient
	kindBundle
)

// maxHeaderBytes is the room that a packet has beside the most rows.
const maxHeaderBytes = 32 << 10

// Mesh messages from one channel that may wait for the loop.
const maxUnhandled = 16

// A meshPacket that asks for a port must show that it comes from the process that has the lease.
type meshPacket struct {
	mesh.Message
	Presence roster.Presence `json:"presence,omitzero"`
}

var meshRate = wire.Rate{PerSecond: 1000, Burst: 2000}

func lineFor(width int) wire.Line {
	frame := maxFrameTokens*rowsF32.rowBytes(width) + maxHeaderBytes
	port := mesh.MaxBody(width, true) + mesh.MaxJSON
	return wire.Line{
		Protocol: wire.ID("link"), MaxPacket: max(frame, port), MaxQueue: 2*port + 64*frame,
		Opens: wire.Rate{PerSecond: 2, Burst: 20}, Packets: wire.Rate{PerSecond: 50_000, Burst: 50_000},
	}
}

func (l *Links) isNear(other custody.Member) bool {
	stages := len(l.Self.Manifest.Stages)
	ahead := (other.Stage - l.Self.Stage + stages) % stages
	return l.Self.Manifest.InRing(other.Stage) && (ahead <= 1 || ahead == stages-1)
}

// carry reads a channel until it ends.
func (l *Links) carry(channel *wire.Channel) {
	standing, err := l.Members.Standing(channel.Peer())
	if err != nil || !l.isNear(standing.Member) {
		return
	}
	var conn mesh.Conn
	if !l.wait(func() {
		l.lastConn++
		conn = l.lastConn
		l.channels[conn] = channel
		l.mesh.Connected(conn, standing.ID, standing.Stage)
	}) {
		return
	}
	err = l.read(channel, conn, standing.Stage == l.Self.Stage)
	channel.Close(err)
	l.Log.Debug("lost a neighbour's channel", "peer", p2p.Short(standing.ID), "cause", err)
	l.Changed.Send()
	l.do(func() {
		delete(l.channels, conn)
		l.mesh.Disconnected(conn)
	})
}

func (l *Links) read(channel *wire.Channel, conn mesh.Conn, sameStage bool) error {
	limiter := wire.NewLimiter(meshRate)
	unhandled := make(chan struct{}, maxUnhandled)
	for {
		packet, err := channel.Receive()
		switch {
		case err != nil:
		case packet.Kind == kindFrame, packet.Kind == kindGradient:
			err = l.path.deliver(channel.Peer(), packet)
		case packet.Kind == kindBundle:
			err = l.path.deliverBundle(channel.Peer(), packet)
		case packet.Kind == kindMesh:
			var message meshPacket
			if message, err = l.decodeMesh(packet, sameStage); err == nil {
				err = limiter.Take(channel.Peer(), time.Now())
			}
			if err != nil {
				return err
			}
			if sameStage && message.Kind == mesh.KindRequest && !l.Members.IsPresent(l.ctx, channel.Peer(), message.Presence) {
				channel.Send(kindMesh, mesh.Message{Kind: mesh.KindDeny, Side: message.Side, Reason: mesh.ReasonLease})
				continue
			}
			// Messages are queued, so that the frames behind them do not wait for the disk. The queue is bounded, since ports are large.
			select {
			case unhandled <- struct{}{}:
			case <-l.ctx.Done():
				return nil
			}
			run := l.do
			if sameStage {
				run = l.wait
			}
			if !run(func() { l.mesh.Receive(conn, message.Message); <-unhandled }) {
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
}

func (l *Links) decodeMesh(packet wire.Packet, sameStage bool) (message meshPacket, err error) {
	if len(packet.Header) > mesh.MaxJSON || len(packet.Body) > mesh.MaxBody(l.width, sameStage) {
		return message, wire.Refuse(wire.Invalid, "a link message is too large")
	}
	err = packet.Decode(&message)
	message.Body = packet.Body
	return message, err
}
