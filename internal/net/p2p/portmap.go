package p2p

import (
	"context"
	"net"
	"runtime"
	"strconv"
	"sync"
	"time"

	natpmp "github.com/jackpal/go-nat-pmp"
	"github.com/libp2p/go-libp2p/core/network"
	basichost "github.com/libp2p/go-libp2p/p2p/host/basic"
	"github.com/libp2p/go-netroute"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/gimbal/gimbal/internal/base/backoff"
)

const (
	mappingLife    = 2 * time.Minute
	mappingTimeout = 2 * time.Second
)

// portMapper is libp2p's, which speaks UPnP, with NAT-PMP added on Linux. There, libp2p v0.54 never finds the router
// for NAT-PMP: it asks for the route to 0.0.0.0, which go-netroute v0.4 refuses.
type portMapper struct {
	basichost.NATManager
	stop     context.CancelFunc
	renewing sync.WaitGroup
	mapped   sync.Map // from a listen address's string to its mapping
}

// A mapping stands until it expires, even if a renewal fails.
type mapping struct {
	public  ma.Multiaddr
	expires time.Time
}

func newPortMapper(n network.Network) basichost.NATManager {
	if runtime.GOOS != "linux" {
		return basichost.NewNATManager(n)
	}
	ctx, stop := context.WithCancel(context.Background())
	m := &portMapper{NATManager: basichost.NewNATManager(n), stop: stop}
	m.renewing.Go(func() {
		renew := backoff.Backoff{Min: time.Second, Max: mappingLife / 2}
		for backoff.Sleep(ctx, renew.Next(), nil) {
			expires := time.Now().Add(mappingLife)
			for addr, public := range mapPorts(n.ListenAddresses()) {
				m.mapped.Store(addr, mapping{public, expires})
			}
		}
	})
	return m
}

// mapPorts asks the default router to forward each IPv4 address, and returns those that it does.
func mapPorts(listening []ma.Multiaddr) map[string]ma.Multiaddr {
	routes, err := netroute.New()
	if err != nil {
		return nil
	}
	_, gateway, _, err := routes.Route(net.IPv4(192, 0, 2, 1)) // It stands for the internet, and is sent nothing.
	if err != nil || !gateway.IsPrivate() {
		return nil
	}
	router := natpmp.NewClientWithTimeout(gateway, mappingTimeout)
	outside, err := router.GetExternalAddress()
	if err != nil {
		return nil
	}
	mapped := map[string]ma.Multiaddr{}
	for _, addr := range listening {
		_, port := portOf(addr)
		if port == nil || addr[0].Code() != ma.P_IP4 || manet.IsIPLoopback(addr) {
			continue
		}
		transport := port.Protocol().Name
		number, _ := strconv.Atoi(port.Value()) // A multiaddr's port is a number.
		if granted, err := router.AddPortMapping(transport, number, number, int(mappingLife.Seconds())); err == nil {
			public := "/ip4/" + net.IP(outside.ExternalIPAddress[:]).String() + "/" + transport + "/" + strconv.Itoa(int(granted.MappedExternalPort))
			mapped[addr.String()] = append(ma.StringCast(public), addr[2:]...)
		}
	}
	return mapped
}

func (m *portMapper) GetMapping(addr ma.Multiaddr) ma.Multiaddr {
	if found, ok := m.mapped.Load(addr.String()); ok && time.Now().Before(found.(mapping).expires) {
		return found.(mapping).public
	}
	return m.NATManager.GetMapping(addr)
}

// Close leaves the NAT-PMP mappings to expire.
func (m *portMapper) Close() error {
	m.stop()
	m.renewing.Wait()
	return m.NATManager.Close()
}
