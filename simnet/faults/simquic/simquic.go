// Package simquic is an internet in memory, over which real libp2p hosts speak real QUIC.
package simquic

import (
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/marcopolo/simnet"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"
)

const listenPort = 4001

// A Network carries packets between machines, with a one-way delay of 4 to 40 ms and no limit on bandwidth.
type Network struct {
	router   simnet.VariableLatencyRouter
	routing  sync.WaitGroup
	machines atomic.Int32
}

// New starts a network.
func New() *Network {
	n := &Network{}
	n.router.CloseSignal = make(chan struct{})
	n.router.LatencyFunc = func(p *simnet.Packet) time.Duration { return access(p.From) + access(p.To) }
	n.router.Start(&n.routing)
	return n
}

// access is the delay between a machine and the middle of the network.
func access(addr net.Addr) time.Duration {
	ip := addr.(*net.UDPAddr).IP
	return time.Duration(2+int(ip[len(ip)-1])*7%19) * time.Millisecond
}

// Close stops the network. Close its hosts first.
func (n *Network) Close() {
	close(n.router.CloseSignal)
	n.routing.Wait()
}

// A Machine has one public address, for any number of hosts.
type Machine struct {
	*Meter
	network   *Network
	ip        net.IP
	ports     atomic.Int32
	unplugged atomic.Bool
}

// NewMachine adds a machine.
func (n *Network) NewMachine() *Machine {
	i := n.machines.Add(1)
	return &Machine{Meter: NewMeter(), network: n, ip: net.IP{11, byte(i >> 16), byte(i >> 8), byte(i)}}
}

// Listen is the address for the machine's one listening host.
func (m *Machine) Listen() string {
	return "/ip4/" + m.ip.String() + "/udp/" + strconv.Itoa(listenPort) + "/quic-v1"
}

// SetUnplugged makes the machine lose every packet, in both directions, or stop losing them.
func (m *Machine) SetUnplugged(unplugged bool) { m.unplugged.Store(unplugged) }

// Transports returns the options that put a libp2p host on the machine.
func (m *Machine) Transports() []libp2p.Option {
	return []libp2p.Option{
		libp2p.Transport(libp2pquic.NewTransport), libp2p.BandwidthReporter(m.Meter),
		libp2p.QUICReuse(newConnManager, quicreuse.OverrideListenUDP(m.listenUDP),
			quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return m, nil })),
	}
}

// newConnManager closes the manager with its host, which libp2p does only for its default one.
func newConnManager(life fx.Lifecycle, reset quic.StatelessResetKey, token quic.TokenGeneratorKey, options ...quicreuse.Option) (*quicreuse.ConnManager, error) {
	manager, err := quicreuse.NewConnManager(reset, token, options...)
	if err == nil {
		life.Append(fx.StopHook(manager.Close))
	}
	return manager, err
}

// PreferredSourceIPForDestination is the machine's routing table.
func (m *Machine) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) { return m.ip, nil }

func (m *Machine) listenUDP(_ string, wanted *net.UDPAddr) (net.PacketConn, error) {
	addr := &net.UDPAddr{IP: m.ip, Port: wanted.Port}
	if addr.Port == 0 {
		addr.Port = listenPort + int(m.ports.Add(1))
	}
	s := socket{simnet.NewBlockingSimConn(addr), m}
	s.SetUpPacketReceiver(&m.network.router)
	m.network.router.AddNode(addr, s)
	return s, nil
}

type socket struct {
	*simnet.SimConn
	machine *Machine
}

func (s socket) RecvPacket(p *simnet.Packet) {
	if !s.machine.unplugged.Load() {
		s.SimConn.RecvPacket(p)
	}
}

func (s socket) ReadFrom(p []byte) (int, net.Addr, error) {
	n, from, err := s.SimConn.ReadFrom(p)
	s.machine.Add(Datagrams, int64(n))
	return n, from, err
}

func (s socket) WriteTo(p []byte, to net.Addr) (int, error) {
	if s.machine.unplugged.Load() {
		return len(p), nil
	}
	s.machine.Add(Datagrams, int64(len(p)))
	// The router compares the bytes of addresses, and an IPv4 address has two forms.
	udp := to.(*net.UDPAddr)
	return s.SimConn.WriteTo(p, &net.UDPAddr{IP: udp.IP.To4(), Port: udp.Port})
}

func (s socket) Close() error {
	s.machine.network.router.RemoveNode(s.LocalAddr())
	return s.SimConn.Close()
}
