package attest

import (
	"time"

	"github.com/gimbal/gimbal/internal/member/manifest"
)

// What the tests need, which are in a package of their own because attesttest imports this one.
var (
	ErrMalformed, ErrUnsigned, ErrMeasurement = errMalformed, errUnsigned, errMeasurement
	ErrBinding, ErrDebug, ErrPlatform         = errBinding, errDebug, errPlatform

	VendorRoots                           = vendorRoots
	SNPEvidence, TDXEvidence, Remembering = snpEvidence, tdxEvidence, remembering
	Download                              = download
)

func (e Evidence) Verify(policy *manifest.Policy, data [64]byte, now time.Time) error {
	return e.verify(policy, nil, data, now)
}
