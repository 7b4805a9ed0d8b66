package nettest

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// A world is one little internet. Its addresses count as public, and exist only in its namespaces.
type world struct {
	*testing.T
	*kit
	prefix   string
	internet *place
	out      string // the publication
}

// A place is a network namespace: a machine, a router or the internet's switch.
type place struct {
	*world
	name string
	ip   string // on eth0
	// guests counts those on its bridge, whose addresses begin with subnet.
	guests int
	subnet string
}

func (k *kit) newWorld(t *testing.T) *world {
	w := &world{T: t, kit: k, prefix: fmt.Sprintf("gimbal-%d-%d", os.Getpid(), k.worlds.Add(1)), out: t.TempDir()}
	w.internet = w.newPlace("internet").bridge("11.0.0")
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) run(input string, command ...string) string {
	w.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		w.Fatalf("%s: %v\n%s%s", command, err, input, output)
	}
	return string(output)
}

func (w *world) newPlace(name string) *place {
	p := &place{world: w, name: w.prefix + "-" + name}
	w.run("", "ip", "netns", "add", p.name)
	w.Cleanup(func() { w.run("", "ip", "netns", "delete", p.name) })
	p.configure("link set lo up")
	return p
}

func (p *place) configure(lines ...string) {
	p.Helper()
	p.run(strings.Join(lines, "\n")+"\n", "ip", "-n", p.name, "-batch", "-")
}

func (p *place) nft(rules string) {
	p.Helper()
	p.run(rules+"\n", "ip", "netns", "exec", p.name, "nft", "-f", "-")
}

func (p *place) bridge(subnet string) *place {
	p.subnet = subnet
	p.configure("link add name lan type bridge mcast_snooping 0", "link set lan addrgenmode none", "address add "+subnet+".1/24 dev lan", "link set lan up")
	return p
}

// machine plugs a new place into p's bridge. It has no IPv6, which would be a way round the NATs.
func (p *place) machine(name string) *place {
	guest := p.newPlace(name)
	p.guests++
	port := fmt.Sprintf("port%d", p.guests)
	p.configure("link add name "+port+" type veth peer name eth0 netns "+guest.name, "link set "+port+" addrgenmode none", "link set "+port+" master lan up")
	guest.configure("link set eth0 addrgenmode none", "link set eth0 up")
	guest.moveTo(fmt.Sprintf("%s.%d", p.subnet, 9+p.guests))
	return guest
}

func (p *place) moveTo(ip string) {
	p.ip = ip
	p.configure("address flush dev eth0", "address add "+ip+"/24 dev eth0", "route replace default via "+ip[:strings.LastIndex(ip, ".")]+".1")
}

// A nat is how a router chooses outside ports.
type nat string

const (
	// A cone keeps a socket's port for every destination, so a hole can be punched.
	cone nat = "masquerade"
	// A symmetric one does not.
	symmetric nat = "masquerade fully-random"
)

// router makes a home router, which lets in only replies and mapped ports. Its chain "rules" is for the test to fill.
func (w *world) router(name string, kind nat) *place {
	r := w.internet.machine(name)
	r.bridge(fmt.Sprintf("192.168.%d", w.internet.guests))
	r.inside(func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) })
	r.nft(`table ip t {
		chain mapped { type nat hook prerouting priority -100; }
		chain out { type nat hook postrouting priority 100; oifname "eth0" ` + string(kind) + `; }
		chain in { type filter hook input priority 0; iifname "eth0" drop; }
		chain rules { type filter hook forward priority 0; }
	}`)
	return r
}

// count returns a reader of the bytes that have left p and that match.
func (p *place) count(match string) func() int {
	p.nft(`table inet counting { counter bytes_out { }; chain c { type filter hook postrouting priority 0; oifname "eth0" ` + match + ` counter name "bytes_out"; }; }`)
	return func() int {
		var listing struct {
			Nftables []struct{ Counter struct{ Bytes int } }
		}
		p.must(json.Unmarshal([]byte(p.run("", "ip", "netns", "exec", p.name, "nft", "-j", "list", "counters")), &listing))
		return listing.Nftables[len(listing.Nftables)-1].Counter.Bytes
	}
}

// inside runs f in the namespace. It brings the thread back, since the peers that a thread started die with it.
func (p *place) inside(f func() error) {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	p.must(err)
	there, err := os.Open("/run/netns/" + p.name)
	p.must(err)
	p.must(unix.Setns(int(there.Fd()), unix.CLONE_NEWNET))
	err = f()
	p.must(unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
	runtime.UnlockOSThread()
	p.must(errors.Join(err, home.Close(), there.Close()))
}

// serveNATPMP makes a router map ports as RFC 6886 says. It grants an outside port other than the one asked for.
func (p *place) serveNATPMP() {
	var socket *net.UDPConn
	p.inside(func() (err error) {
		socket, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(p.subnet + ".1"), Port: 5351})
		return err
	})
	stopped := make(chan struct{})
	p.Cleanup(func() { _ = socket.Close(); <-stopped })
	go func() {
		defer close(stopped)
		request, added := make([]byte, 12), map[string]bool{}
		for {
			n, from, err := socket.ReadFromUDP(request)
			if err != nil {
				return
			}
			reply := append([]byte{0, 128 + request[1], 0, 0, 0, 0, 0, 1}, net.ParseIP(p.ip).To4()...)
			if n == len(request) {
				inside, outside := binary.BigEndian.Uint16(request[4:]), binary.BigEndian.Uint16(request[6:])^1
				reply = binary.BigEndian.AppendUint16(append(reply[:8], request[4:6]...), outside)
				reply = append(reply, request[8:]...)
				rule := fmt.Sprintf(`add rule ip t mapped iifname "eth0" %s dport %d dnat to %s:%d`, []string{1: "udp", 2: "tcp"}[request[1]], outside, from.IP, inside)
				if !added[rule] { // On a busy machine, the client would not wait for a process each time.
					added[rule] = true
					if output, err := exec.Command("ip", "netns", "exec", p.name, "nft", rule).CombinedOutput(); err != nil {
						p.Errorf("%s: %v: %s", rule, err, output)
					}
				}
			}
			_, _ = socket.WriteToUDP(reply, from) // The client asks again.
		}
	}()
}
