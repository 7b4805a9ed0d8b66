//go:build !llamacpp

package llamacpp

// Built says whether this program has the engine. Loading libraries would keep the default one from being static.
const Built = false
