package ledger_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
)

const (
	childFolders = "GIMBAL_TEST_LEDGER_CHILD"
	kills        = 12
)

// TestChild is the process that gets killed. It runs a client and its entry, and reports each step: "served" before
// a token can be counted, and "acknowledged" after the client has heard that its receipt is stored.
func TestChild(t *testing.T) {
	clientDir, entryDir, ok := strings.Cut(os.Getenv(childFolders), "\n")
	if !ok {
		t.Skip("run by TestKill")
	}
	fmt.Println("starting 0")
	swarm := ledgertest.New(t, nil)
	entry := swarm.Load(entryDir).Start()
	client := swarm.Load(clientDir).Start(entry)
	must(t, client.Greet(t.Context(), entry.ID))
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		tokens := 1 + rand.N(1000)
		fmt.Println("served", tokens)
		serve(t, client, entry, tokens)
		if rand.N(2) == 0 {
			must(t, client.Flush(t.Context()))
			fmt.Println("acknowledged", client.Report().Balance.Payees[0].Tokens)
		}
	}
}

func TestKillLosesNoAcknowledgedReceiptAndCountsNoneTwice(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	client, entry := swarm.Add(ledger.Client), swarm.Add(ledger.Entry)
	var served, acknowledged uint64
	for round := range kills {
		// Every third kill falls while the databases are opening.
		runAndKill(t, client.Config.Dir+"\n"+entry.Config.Dir, round%3 == 0, func(event string, tokens uint64) {
			if event == "served" {
				served += tokens
			} else {
				acknowledged = max(acknowledged, tokens)
			}
		})
		if round%2 == 0 { // so that some children recover straight from a kill
			continue
		}
		held, signed := line(entry.Start().Report().Balance.Payers, client.ID), line(client.Start().Report().Balance.Payees, entry.ID)
		if held.Tokens < acknowledged || signed.Tokens < held.Tokens {
			t.Fatalf("round %d: %d acknowledged, %d held, %d signed", round, acknowledged, held.Tokens, signed.Tokens)
		}
		client.Connect(entry)
		must(t, client.Greet(t.Context(), entry.ID))
		must(t, entry.Admit(client.ID, 1))
		held = line(entry.Report().Balance.Payers, client.ID)
		if held.Unsigned != 0 || held.Tokens > served || held.Amount != held.Tokens*ledgertest.TokenPrice {
			t.Fatalf("round %d: %d served, and the entry has %+v", round, served, held)
		}
		client.Stop()
		entry.Stop()
	}
	if acknowledged == 0 {
		t.Error("no receipt was ever acknowledged")
	}
}

func line(lines []ledger.Line, id peer.ID) ledger.Line {
	for _, l := range lines {
		if l.Peer == id {
			return l
		}
	}
	return ledger.Line{}
}

func runAndKill(t *testing.T, folders string, early bool, hear func(event string, tokens uint64)) {
	child := exec.Command(os.Args[0], "-test.run=^TestChild$")
	child.Env, child.Stderr = append(os.Environ(), childFolders+"="+folders), os.Stderr
	output, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	var timer *time.Timer
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var event string
		var tokens uint64
		if _, err := fmt.Sscan(lines.Text(), &event, &tokens); err != nil {
			t.Error("the child says:", lines.Text())
			continue
		}
		hear(event, tokens)
		if timer == nil && (early || event == "acknowledged") {
			timer = time.AfterFunc(rand.N(50*time.Millisecond), func() { _ = child.Process.Kill() })
		}
	}
	if child.Wait() == nil {
		t.Fatal("the child was not killed")
	}
}
