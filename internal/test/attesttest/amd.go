package attesttest

import (
	"sync"
	"time"

	"github.com/google/go-sev-guest/abi"
	"github.com/google/go-sev-guest/kds"
	sevtest "github.com/google/go-sev-guest/testing"
	"github.com/google/go-sev-guest/verify/testdata"
	"github.com/google/go-sev-guest/verify/trust"

	"github.com/gimbal/gimbal/internal/member/attest"
)

// amd has go-sev-guest's test signer for each patch level, since a chip's certificate names its level.
type amd map[uint8]*sevtest.AmdSigner

// The library's signers share one source of randomness.
var amdSigning sync.Mutex

func newAMD() amd {
	amdSigning.Lock()
	defer amdSigning.Unlock()
	a, born := amd{}, time.Now().Add(-time.Hour)
	for _, g := range []Guest{{}, {OldTCB: true}} {
		tcb := kds.TCBParts{SnpSpl: g.patchLevel()}
		builder := sevtest.AmdSignerBuilder{
			ProductName: "Milan-B1", TCB: must(kds.ComposeTCBParts(tcb)),
			ArkCreationTime: born, AskCreationTime: born, AsvkCreationTime: born, VcekCreationTime: born, VlekCreationTime: born,
			VcekCustom: sevtest.CertOverride{Extensions: sevtest.CustomExtensions(tcb, make([]byte, abi.ChipIDSize), "", "Milan-B1")},
		}
		a[g.patchLevel()] = must(builder.TestOnlyCertChain())
	}
	return a
}

func (a amd) root() *trust.AMDRootCerts {
	signer, root := a[Guest{}.patchLevel()], trust.AMDRootCertsProduct("Milan")
	root.ProductCerts = &trust.ProductCerts{Ark: signer.Ark, Ask: signer.Ask}
	return root
}

// report alters the library's sample, and signs it again.
func (a amd) report(g Guest, data [64]byte) attest.Evidence {
	signer, r := a[g.patchLevel()], must(abi.ReportToProto(testdata.AttestationBytes))
	r.ReportData, r.Measurement, r.ChipId = data[:], g.measurement(), signer.HWID[:]
	r.Policy = abi.SnpPolicyToBytes(abi.SnpPolicy{SMT: true, Debug: g.Debug})
	tcb := uint64(signer.TCB)
	r.CurrentTcb, r.ReportedTcb, r.CommittedTcb, r.LaunchTcb = tcb, tcb, tcb, tcb
	raw := must(abi.ReportToAbiBytes(r))
	amdSigning.Lock()
	defer amdSigning.Unlock()
	sigR, sigS, err := signer.Sign(abi.SignedComponent(raw))
	if err == nil {
		err = abi.SetSignature(sigR, sigS, raw)
	}
	return attest.Evidence{Technology: attest.SNP, Report: must(raw, err), Certificate: signer.Vcek.Raw}
}
