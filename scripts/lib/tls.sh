# shellcheck shell=bash
# Throw-away certificates for the -tls flavours of scripts/servers.

# tls_make_certificates DIR makes an authority, ca.pem, and a certificate for 127.0.0.1: node.pem
# with node.key, and both again in node.p12, for Java.
tls_make_certificates() (
    need openssl openssl
    cd "$1" || exit
    local key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
    {
        openssl req -x509 "${key[@]}" -days 30 -subj "/CN=throw-away authority" \
            -keyout ca.key -out ca.pem &&
            openssl req "${key[@]}" -subj /CN=127.0.0.1 -keyout node.key -out node.csr &&
            openssl x509 -req -in node.csr -CA ca.pem -CAkey ca.key -CAcreateserial -days 30 \
                -extfile <(echo subjectAltName=IP:127.0.0.1) -out node.pem &&
            openssl pkcs12 -export -in node.pem -inkey node.key -passout pass:throw-away -out node.p12
    } 2>openssl.log || die "could not make certificates: $(<openssl.log)"
)

# tls_url_option DIR prints the option that trusts that authority, fit for a URL in single quotes.
tls_url_option() {
    local ca=${1//%/%25}/ca.pem
    ca=${ca//@/%40} ca=${ca//&/%26} ca=${ca//\'/%27}
    echo "ca_file=$ca"
}
