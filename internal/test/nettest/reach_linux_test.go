package nettest

import (
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestReachability(t *testing.T) {
	if os.Getenv("GIMBAL_TEST_NETNS") != "1" || os.Geteuid() != 0 {
		t.Skip("set GIMBAL_TEST_NETNS=1 and run as root")
	}
	k := newKit(t)
	// They mostly wait, so all run at once however few cores there are.
	var running sync.WaitGroup
	for name, scenario := range map[string]func(*world){
		"relay":      relayCarriesALongAnswer,
		"punch-tcp":  func(w *world) { punchTakesOverFromTheRelay(w, "udp") },
		"punch-quic": func(w *world) { punchTakesOverFromTheRelay(w, "tcp") },
		"mapping":    mappedPortIsConfirmed,
		"mdns":       peersFindEachOtherAtNewAddresses,
		"outage":     peerComesBackFromAnOutage,
		"loopback":   loopbackPeerSendsNothing,
	} {
		running.Go(func() { t.Run(name, func(t *testing.T) { scenario(k.newWorld(t)) }) })
	}
	running.Wait()
}

func relayCarriesALongAnswer(w *world) {
	entry := w.internet.machine("entry").publish()
	a, b, c := w.router("a", symmetric), w.router("b", symmetric), w.router("c", symmetric)
	first, second := a.machine("first").serve("stage-1"), b.machine("second").serve("stage-2")
	w.waitServing(entry, first, second)

	// The volunteer's sponsor and one neighbour are behind other NATs, so the shard and a port come through the relay too.
	home := c.machine("home")
	volunteer := home.serve("volunteer", "--join", entry.invite("--stage", "1", "--operator", "ada"))
	w.waitServing(volunteer)
	w.eventually("it has a relay", func() bool { return volunteer.status().Reach == "relayed" })
	first.stop()

	toSecond := entry.count("ip daddr " + b.ip)
	if route := home.ask(entry, longAnswer).Route; route[1] != volunteer.status().Peer {
		w.Errorf("the route is %v", route)
	}
	if relayed := toSecond(); relayed < longAnswer*bytesPerToken {
		w.Errorf("the relay carried only %d bytes", relayed)
	}
}

func punchTakesOverFromTheRelay(w *world, blocked string) {
	entry := w.internet.machine("entry").publish()
	a, b := w.router("a", cone), w.router("b", cone)
	block := "add rule ip t rules meta l4proto " + blocked + " drop\n"
	// The punch is held up until the link's channel is on the relay.
	a.nft(block + "add rule ip t rules ip daddr " + b.ip + " drop")
	b.nft(block + "add rule ip t rules ip daddr " + a.ip + " drop")
	home := a.machine("first")
	first, second := home.serve("stage-1"), b.machine("second").serve("stage-2")
	w.waitServing(first, second)
	// Over QUIC, libp2p's own tries fail too. A second punch over TCP needs some delay between the routers, or one SYN may beat the other.
	if blocked == "tcp" {
		time.Sleep(20 * time.Second)
	}
	for _, router := range []*place{a, b} {
		router.nft("flush chain ip t rules\n" + block)
	}
	direct := a.count("ip daddr " + b.ip)
	w.eventually("an answer's activations go straight from router to router", func() bool {
		const tokens = 300
		before := direct()
		home.ask(entry, tokens)
		return direct()-before > tokens*bytesPerToken
	})
	for _, s := range []*peer{first, second} {
		if strings.Contains(s.log(), "frozen") {
			w.Errorf("a link of %s broke on the way", s.folder)
		}
	}
}

func mappedPortIsConfirmed(w *world) {
	entry := w.internet.machine("entry").publish()
	first, second := w.internet.machine("first").serve("stage-1"), w.internet.machine("second").serve("stage-2")
	w.waitServing(entry, first, second)
	router := w.router("home", symmetric)
	router.serveNATPMP()
	volunteer := router.machine("volunteer").serve("volunteer", "--join", entry.invite("--stage", "1", "--operator", "ada"))
	w.waitServing(volunteer)
	has := func(part string) bool {
		return slices.ContainsFunc(volunteer.status().Addrs, func(addr string) bool { return strings.Contains(addr, part) })
	}
	w.eventually("AutoNAT confirms the mapped port, and the relays are dropped", func() bool {
		return volunteer.status().Reach == "public" && has("/ip4/"+router.ip+"/") && !has("p2p-circuit")
	})
	router.nft("add rule ip t in udp dport 5351 drop")
	if time.Sleep(20 * time.Second); !has("/ip4/" + router.ip + "/") {
		w.Error("a failed renewal has withdrawn a mapping that still holds")
	}
}

func peersFindEachOtherAtNewAddresses(w *world) {
	lan := w.newPlace("switch").bridge("192.168.1")
	entry := lan.machine("entry").publish("--stages", "2")
	holder := lan.machine("holder").serve("stage-1")
	w.waitServing(entry, holder)
	// Both move while they run, so no remembered address is of any use.
	entry.moveTo("192.168.1.110")
	holder.moveTo("192.168.1.111")
	holder.waitLog("back in contact")
	w.waitServing(entry, holder)
	entry.ask(entry, shortAnswer)
}

func peerComesBackFromAnOutage(w *world) {
	entry := w.internet.machine("entry").publish("--stages", "2", "--lease", "20s")
	router := w.router("home", cone)
	holder := router.machine("holder").serve("stage-1")
	w.waitServing(entry, holder)
	hasRelay := func() bool { return holder.status().Reach == "relayed" }
	w.eventually("it has a relay", hasRelay)

	router.nft("add rule ip t rules drop")
	holder.waitLog("lost contact with every entry")
	entry.waitLog("a holder left")
	w.eventually("its lease and its relay are gone", func() bool { return time.Now().After(holder.status().LeaseEnds) && !hasRelay() })
	holder.waitLog("does not answer")
	router.moveTo("11.0.0.99")
	router.nft("flush chain ip t rules")

	holder.waitLog("back in contact with an entry")
	w.waitServing(entry, holder)
	w.eventually("it has a relay again", hasRelay)
	entry.ask(entry, shortAnswer)
}

func loopbackPeerSendsNothing(w *world) {
	router := w.router("home", cone)
	machine := router.machine("machine")
	sent := machine.count("")
	machine.do("publish", w.model, "--out", w.dir(""), "--quant", "f32", "--stages", "2", "--peer", "127.0.0.1:4001")
	entry := machine.serve("stage-0")
	// It is even told of a peer on the LAN.
	const stranger = "/tcp/4001/p2p/12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"
	holder := machine.serve("stage-1", "--listen", "127.0.0.1:0", "--peer", "/ip4/"+router.subnet+".1"+stranger)
	w.waitServing(entry, holder)
	time.Sleep(10 * time.Second) // mDNS, port mapping and the DHT all begin within this.
	if bytes := sent(); bytes > 0 || entry.status().Reach != "loopback" {
		w.Errorf("%d bytes left the machine, and the entry's reach is %q", bytes, entry.status().Reach)
	}
	holder.stop()
	machine.serve("stage-1", "--listen", "0.0.0.0:0")
	w.eventually("a peer that listens everywhere moves the same counter", func() bool { return sent() > 0 })
}
