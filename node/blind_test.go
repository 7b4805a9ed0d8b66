package node_test

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/seat"
)

// allBlind leaves out the frequent refreshes, whose probes are products too.
func allBlind(o *swarm.Options) { o.Publish.Blind, o.Peer.Rotate = publish.BlindAll, 0 }

// repetitive is answered with guesses, since a greedy answer of the tiny model soon repeats itself.
func (r *ring) repetitive(tokens int) query.Request {
	request := r.request(tokens)
	request.Sampling.Temperature = 0
	return request
}

// widest records the most tokens in a product, from now on.
func (r *ring) widest() *atomic.Int64 {
	var most atomic.Int64
	r.onProduct(func(_ string, p seat.Product, run func() error) error {
		for before := most.Load(); int64(p.Tokens) > before && !most.CompareAndSwap(before, int64(p.Tokens)); before = most.Load() {
			continue
		}
		return run()
	})
	return &most
}

// alter changes one residue of a reply to another.
func alter(reply []byte, at int) {
	if at %= len(reply); reply[at] == 0 {
		reply[at] = 1
	} else {
		reply[at] = 0
	}
}

func (r *ring) refusal(request query.Request, code wire.Code, words string) client.Generation {
	r.t.Helper()
	answer, err := r.client.Generate(r.t.Context(), request, func(int32) {})
	if wire.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		r.t.Fatalf("got %v (%s), want %q (%s)", err, wire.CodeOf(err), words, code)
	}
	return answer
}

func TestAnAllBlindRingBatchesCachesGuessesAndPays(t *testing.T) {
	r := startRing(t, 1, allBlind)
	plain := r.repetitive(40)
	plain.NoSpeculation = true
	want := r.ask(plain)
	if len(want.Route) != 1 || len(want.Seats) != 3 {
		t.Fatalf("the route is %v, and the seats %v", want.Route, want.Seats)
	}
	for i, id := range want.Seats {
		if p := r.Peer(id.String()); p.Stage != 1+i || p.Status().Speed <= 0 || len(p.Status().Links) > 0 || folder.Dir(r.Dir(p.Name)).Has(folder.Shard) {
			t.Errorf("seat %d is %+v", i+1, p.Status())
		}
	}
	// The entry has timed four tokens, and the last of the answer is never fed back.
	least, layers := uint64(4+len(plain.Prompt)+39), uint64(r.Manifest.Config.Layers)
	r.eventually("each seat is paid for what it has counted", func() bool {
		paid := 0
		for _, c := range r.report("stage-0").Contributions {
			if p := r.Peer(c.Peer.String()); p.Stage > 0 && c.Tokens >= least && c.Tokens == p.Status().Tokens && c.Amount == c.Tokens*layers {
				paid++
			}
		}
		return paid == 3
	})

	if got := r.ask(r.repetitive(40)); !slices.Equal(got.Tokens, want.Tokens) || got.Guessed == 0 || got.Cached == 0 {
		t.Errorf("with guesses and a prefix, got %+v, want %v", got, want.Tokens)
	}

	plain.Prompt = plain.Prompt[:1] // Only a batch can then have several tokens.
	want = r.ask(plain)
	most := r.widest()
	var all sync.WaitGroup
	for range 6 {
		all.Go(func() {
			if got, err := r.client.Generate(t.Context(), plain, func(int32) {}); err != nil || !slices.Equal(got.Tokens, want.Tokens) {
				t.Errorf("in a batch, got %v and %v, want %v", got.Tokens, err, want.Tokens)
			}
		})
	}
	if all.Wait(); most.Load() < 2 {
		t.Error("six sessions never shared a product")
	}

	schema := json.RawMessage(`{"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": false}`)
	answer, err := r.client.Chat(t.Context(), client.Request{Messages: []client.Message{{Role: "user", Content: "Well?"}}, Schema: schema, Greedy: true, MaxTokens: 200}, nil)
	var parsed struct{ OK *bool }
	if err != nil || json.Unmarshal([]byte(answer.Text), &parsed) != nil || parsed.OK == nil {
		t.Errorf("with a schema, got %q and %v", answer.Text, err)
	}

	plain.Routes = 2
	r.refusal(plain, wire.Invalid, "leave out --routes")
}

func TestAPrivateClientsProductsShowOnlyItsLengths(t *testing.T) {
	r := startRing(t, 1, allBlind)
	invite, err := r.Invite(t.Context(), publish.Offer{Role: custody.Client, Credit: new(swarm.AmpleCredit)})
	must(t, err)
	private, err := client.Open(t.Context(), client.Config{Dir: r.Dir("private"), Invite: invite, Private: true})
	must(t, err)
	defer func() { must(t, private.Close()) }()
	request := r.repetitive(40)
	request.Prompt = request.Prompt[:30]
	want := r.ask(request)
	if want.Guessed == 0 {
		t.Fatal("this answer would have had no guesses anyway")
	}
	var mu sync.Mutex
	var counts []int
	r.onProduct(func(name string, p seat.Product, run func() error) error {
		mu.Lock()
		defer mu.Unlock()
		if name == "seat-a1" && p.Site == 0 && p.Tokens != 8 { // A share is probed with eight.
			counts = append(counts, p.Tokens)
		}
		return run()
	})
	for range 2 {
		got, err := private.Generate(t.Context(), request, func(int32) {})
		must(t, err)
		mu.Lock()
		if !slices.Equal(got.Tokens, want.Tokens) || !slices.Equal(counts, append([]int{30}, slices.Repeat([]int{1}, 39)...)) {
			t.Errorf("got %v in products of %v tokens, want %v", got.Tokens, counts, want.Tokens)
		}
		counts = nil
		mu.Unlock()
	}
}

func TestWithOneHolderASeatAWrongValueIsCaughtAndNobodyIsNamed(t *testing.T) {
	r := startRing(t, 1, allBlind)
	request := r.request(3)
	request.Prompt, request.NoSpeculation = request.Prompt[:2], true
	want := r.ask(request)
	const sites = 24
	for lie := 0; lie < 3*sites; lie += 7 {
		var mu sync.Mutex
		seen := 0
		r.onProduct(func(name string, p seat.Product, run func() error) error {
			err := run()
			mu.Lock()
			defer mu.Unlock()
			if name == r.Name(1+lie%3, 1) && p.Tokens <= 2 {
				if seen++; seen == lie+1 {
					alter(p.Reply, 7919*lie)
				}
			}
			return err
		})
		got := r.refusal(request, wire.Failed, "seat a1, a2 or a3 returned a wrong product")
		mu.Lock()
		if seen != lie+1 || !slices.Equal(got.Tokens, want.Tokens[:lie/sites]) {
			t.Errorf("after a lie in product %d, %d were asked for, and the tokens were %v", lie+1, seen, got.Tokens)
		}
		mu.Unlock()
	}
	r.product.Store(nil)
	if got := r.ask(request); !slices.Equal(got.Tokens, want.Tokens) || r.Peer("stage-0").Status().Audits.IsolatedHolders != 0 {
		t.Errorf("afterwards, got %v and %+v", got.Tokens, r.Peer("stage-0").Status().Audits)
	}

	if err := node.Leave(t.Context(), r.Dir("seat-a2"), false); err == nil || !strings.Contains(err.Error(), "seat a2 would be left without a holder") {
		t.Errorf("the only holder's leave gave %v", err)
	}
	must(t, r.Stop("seat-a2"))
	r.refusal(request, wire.Unavailable, "no holder of seat a2 is available")
	for _, name := range []string{"stage-0", "seat-a1"} {
		r.eventually(name+" names the seat", func() bool { return strings.Contains(r.Peer(name).Status().Why, "no holder of seat a2") })
	}
	for _, h := range r.Peer("stage-0").Status().Holders {
		if h.Unused != "it waits for a holder of seat a2" {
			t.Errorf("while seat a2 is empty, the entry says %+v", h)
		}
	}
	if _, err := node.Start(t.Context(), node.Config{Dir: r.Dir("seat-a2"), Memory: 1 << 20}); err == nil || !strings.Contains(err.Error(), "seat a2 needs about") {
		t.Errorf("with too little memory, got %v", err)
	}
	_, err := r.Run(t.Context(), "seat-a2", "")
	must(t, errors.Join(err, r.WaitServing(t.Context())))
	if got := r.ask(request); !slices.Equal(got.Tokens, want.Tokens) {
		t.Errorf("after the restart, got %v, want %v", got.Tokens, want.Tokens)
	}
}

func TestBlindLayersAreTunedAndServed(t *testing.T) {
	t.Parallel()
	layouts := map[string]func(*swarm.Options){
		"all": allBlind,
		"mixed": func(o *swarm.Options) {
			o.Publish.Blind, o.Publish.BlindStages, o.Publish.Stages, o.Peer.Rotate = "1-3", 2, 2, 0
		},
	}
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			r := startRing(t, 1, layout)
			request := r.request(12)
			base := r.ask(request)
			if len(base.Route) != len(r.Manifest.Stages) || len(base.Seats) != 3*len(r.Manifest.Blind) {
				t.Errorf("the route is %v, and the seats %v", base.Route, base.Seats)
			}
			var gradients atomic.Int64
			r.onProduct(func(_ string, p seat.Product, run func() error) error {
				if p.Transposed {
					gradients.Add(1)
				}
				return run()
			})
			before := r.Peer("seat-a3").Status().Tokens
			result, _ := tune(t, r.client, newJob(t, r.client, "pirate", 8), nil)
			if result.Last > 0.8*result.First || result.Dropped != 0 || result.Failovers != 0 || gradients.Load() == 0 {
				t.Errorf("got %+v, with %d transposed products", result, gradients.Load())
			}
			if counted := r.Peer("seat-a3").Status().Tokens - before; counted < uint64(result.Tokens)*3/2 {
				t.Errorf("a seat counted %d tokens for %d that went both ways", counted, result.Tokens)
			}
			request.Version = result.Version.CID
			if tuned := r.ask(request); slices.Equal(tuned.Tokens, base.Tokens) {
				t.Error("the version answers as the base model does")
			}
			for _, p := range r.Peers() {
				pieces, _ := os.ReadDir(folder.Dir(r.Dir(p.Name)).Path(folder.Pieces))
				if status := p.Status(); status.Seat != "" && len(pieces)+len(status.Links)+status.Sessions > 0 {
					t.Errorf("%s has %d pieces, and %+v", p.Name, len(pieces), status)
				}
			}
			if name == "all" {
				return
			}
			request.Private = true
			r.refusal(request, wire.Invalid, "layers 4 to 5 can read much of your text")
			if _, err := client.Open(t.Context(), client.Config{Dir: r.Dir("client"), Private: true}); err == nil || !strings.Contains(err.Error(), "leave out --private") {
				t.Errorf("a private client's Open gave %v", err)
			}
		})
	}
}
