package ledger_test

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/record"
)

// run has an entry pay a holder for 77 tokens, and returns the holder and its records.
func run(t testing.TB) (*ledgertest.Peer, []*record.Record) {
	swarm := ledgertest.New(t, nil)
	holder := swarm.Add(ledger.Holder).Start()
	entry := swarm.Add(ledger.Entry).Start(holder)
	entry.Owe(holder.ID, 77, 4)
	ledgertest.Must(t, entry.Flush(t.Context()))
	entry.Stop()
	holder.Stop()
	snapshot, err := ledger.ReadSnapshot(holder.Config.Dir)
	ledgertest.Must(t, err)
	return holder, snapshot.Records
}

func write(t testing.TB, m *manifest.Manifest, records []*record.Record) string {
	var file strings.Builder
	ledgertest.Must(t, ledger.WriteExport(&file, m, records))
	return file.String()
}

func TestVerify(t *testing.T) {
	holder, records := run(t)
	m := holder.Config.Manifest
	file := write(t, m, records)
	want := []ledger.Contribution{{Peer: holder.ID, Tokens: 77, Amount: 77 * 4 * ledgertest.LayerTokenPrice}}
	for name, text := range map[string]string{
		"as written":        file,
		"Windows line ends": strings.ReplaceAll(file, "\n", "\r\n"),
		"records repeated":  write(t, m, slices.Concat(records, records)),
	} {
		got, err := ledger.Verify(strings.NewReader(text))
		if err != nil || got.Model != m.CID.String() || !reflect.DeepEqual(got.Contributions, want) || got.Receipts[0].Verify(got.Domain) != nil {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}

	otherModel := ledgertest.New(t, &manifest.Chain{ID: 1, Contract: records[0].Receipt.Payer.Hex()}).Manifest
	for cause, text := range map[string]string{
		"bad signature":      strings.Replace(file, `"tokens": 77`, `"tokens": 78`, 1),
		"not shown to be":    write(t, otherModel, records),
		"needs a holder and": write(t, m, []*record.Record{nil}),
		"upgrade peernode":   strings.Replace(file, `"version": 1`, `"version": 2`, 1),
		"not an intact":      file[:len(file)/2],
		"not a file from `":  `{"contributions": []}`,
	} {
		if _, err := ledger.Verify(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func FuzzVerify(f *testing.F) {
	holder, records := run(f)
	f.Add([]byte(write(f, holder.Config.Manifest, records)))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, _ := ledger.Verify(bytes.NewReader(data))
		if len(got.Contributions) > 1 || len(got.Contributions) == 1 && got.Contributions[0].Tokens != 77 {
			t.Errorf("verified %+v", got.Contributions)
		}
	})
}
