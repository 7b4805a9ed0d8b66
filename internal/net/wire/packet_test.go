package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

// budget stands in for the resource manager.
type budget struct {
	network.NullScope
	left int
}

func (b *budget) ReserveMemory(size int, _ uint8) error {
	if size > b.left {
		return network.ErrResourceLimitExceeded
	}
	b.left -= size
	return nil
}

func (b *budget) ReleaseMemory(size int) { b.left += size }

func encode(t testing.TB, packets ...Packet) *bytes.Buffer {
	var buffer bytes.Buffer
	for _, packet := range packets {
		must(t, packet.write(&buffer))
	}
	return &buffer
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheFormatIsPinned(t *testing.T) {
	got := hex.EncodeToString(encode(t, Packet{Kind: FirstKind, Header: []byte("{}"), Body: []byte{7, 8, 9}}).Bytes())
	if want := "10" + "00000002" + "00000003" + "7b7d" + "070809"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	refusal := refusalPacket(RefuseBusy(2*time.Second, "full"))
	if want := `{"code":"busy","message":"full","retry_ms":2000}`; refusal.Kind != 2 || string(refusal.Header) != want {
		t.Errorf("got kind %d and %s, want kind 2 and %s", refusal.Kind, refusal.Header, want)
	}
}

func TestPacketsSurviveAndTruncatedOnesDoNot(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for range 500 {
		sent := Packet{Kind: Kind(random.Uint32()), Header: make([]byte, random.IntN(50)), Body: make([]byte, random.IntN(5000))}
		_, _ = source.Read(sent.Header)
		_, _ = source.Read(sent.Body)
		data, scope := encode(t, sent).Bytes(), &budget{left: 1 << 20}
		got, err := readPacket(bytes.NewReader(data), scope, 1<<20)
		if err != nil || got.Kind != sent.Kind || !bytes.Equal(got.Header, sent.Header) || !bytes.Equal(got.Body, sent.Body) {
			t.Fatalf("a packet of %d bytes changed: %v", len(data), err)
		}
		if _, err := readPacket(bytes.NewReader(data[:random.IntN(len(data))]), scope, 1<<20); err == nil {
			t.Fatal("read a truncated packet")
		}
		if scope.left != 1<<20 {
			t.Fatalf("%d bytes stay reserved", 1<<20-scope.left)
		}
	}
}

func TestSizeIsCheckedBeforeTheBodyIsRead(t *testing.T) {
	const limit = 10_000
	for _, c := range []struct {
		size, memory int
		fits         bool
	}{{limit, limit, true}, {limit + 1, 1 << 20, false}, {limit, limit - 1, false}} {
		data := encode(t, Packet{Header: make([]byte, 100), Body: make([]byte, c.size-100)})
		_, err := readPacket(data, &budget{left: c.memory}, limit)
		if (err == nil) != c.fits || !c.fits && data.Len() != c.size {
			t.Errorf("%+v: %v, with %d bytes unread", c, err, data.Len())
		}
	}
	if _, err := readPacket(bytes.NewReader(bytes.Repeat([]byte{255}, prefixBytes)), &budget{}, limit); CodeOf(err) != Invalid {
		t.Errorf("the largest lengths gave %v", err)
	}
}

func TestASecretIsWipedOnceSent(t *testing.T) {
	body := []byte("port")
	must(t, Packet{Body: body, Secret: true}.write(io.Discard))
	if !bytes.Equal(body, make([]byte, 4)) {
		t.Errorf("the body is still %q", body)
	}
}

func TestAnyRefusalFitsTheSmallestLimit(t *testing.T) {
	long := strings.Repeat("<\u00e9", 5000)
	for _, sent := range []error{Refuse(Denied, "%s", long), errors.New(long)} {
		packet, err := readPacket(encode(t, refusalPacket(sent)), &network.NullScope{}, 0)
		must(t, err)
		if got := packet.refusal(); CodeOf(got) != AsRefusal(sent).Code || !strings.HasPrefix(got.Error(), long[:300]) {
			t.Errorf("got %.40v", got)
		}
	}
}

func TestAStrangersRefusalIsSafeToShowAndObey(t *testing.T) {
	refusal := &Refusal{Code: Busy, Message: "a\x1b[2J\nb", RetryMillis: 1 << 62}
	if got, want := fmt.Errorf("x: %w", refusal).Error(), "x: a[2J b; try again in 1h0m0s"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if retry := (&Refusal{RetryMillis: -5}).Retry(); retry != 0 {
		t.Errorf("a negative hint became %s", retry)
	}
	if err := (Packet{Kind: kindRefusal, Header: []byte("{}")}).refusal(); CodeOf(err) != Failed {
		t.Errorf("a refusal with no code has code %q", CodeOf(err))
	}
}

func TestLimiterKeepsPeersApartAndItselfBounded(t *testing.T) {
	limiter, now := NewLimiter(Rate{PerSecond: 2, Burst: 3}), time.Unix(1e9, 0)
	for range 3 {
		must(t, limiter.Take("a", now))
	}
	if err := limiter.Take("a", now); CodeOf(err) != Busy || AsRefusal(err).Retry() != 500*time.Millisecond {
		t.Fatalf("the fourth request got %v", err)
	}
	for i := 1; i < maxLimitedPeers; i++ {
		must(t, limiter.Take(peer.ID(fmt.Sprint(i)), now))
	}
	if limiter.Take("new", now) == nil {
		t.Fatal("a full limiter grew")
	}
	now = now.Add(time.Second) // Enough to refill every bucket but a's.
	must(t, errors.Join(limiter.Take("new", now), limiter.Take("a", now), limiter.Take("a", now)))
	if limiter.Take("a", now) == nil || len(limiter.buckets) != 2 {
		t.Errorf("the sweep forgave a busy peer, or kept idle ones: %d buckets", len(limiter.buckets))
	}
}

func FuzzReadPacket(f *testing.F) {
	f.Add(encode(f, refusalPacket(RefuseBusy(time.Second, "full"))).Bytes())
	f.Add(encode(f, Packet{Kind: FirstKind, Header: []byte("{}"), Body: []byte("body")}).Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		packet, err := readPacket(bytes.NewReader(data), &network.NullScope{}, 8192)
		if err != nil {
			return
		}
		if !bytes.HasPrefix(data, encode(t, packet).Bytes()) {
			t.Fatal("the packet is not what was read")
		}
		if err := packet.refusal(); err != nil && (CodeOf(err) == "" || strings.ContainsAny(err.Error(), "\x1b\n\r")) {
			t.Fatalf("the refusal has no code, or acts on a terminal: %q", err)
		}
	})
}
