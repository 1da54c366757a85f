package testcerts

// RootPEM returns the certificate that Roots trusts.
func RootPEM() []byte { return encode("CERTIFICATE", root().certificate.Raw) }
