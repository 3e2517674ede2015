# shellcheck shell=bash
# Apache Cassandra for scripts/servers, run from Apache's own jars. Node N has the directory DIR/N
# and the address 127.0.0.N: drivers expect one port on all the nodes of a cluster.
#
#   cassandra     node 1
#   -cluster      1, 2 and 3, each with a replica of everything
#   -datacenters  1, 2 and 3 in dc1, and 4 in dc2; there is a URL for each data centre
#   -tls          node 1 wants a password, over TLS with a certificate from DIR/ca.pem
#
# Nodes run Paxos v2 and sync every write, so a restart loses nothing. Only -tls keeps Cassandra's
# defaults, Paxos v1 and a periodic sync. `tool FLAVOUR NODE ARGS...` runs nodetool.

cassandra_version=5.0.9
cassandra_jars=${XDG_CACHE_HOME:-$HOME/.cache}/kvbag/cassandra-$cassandra_version

cassandra_main() {
    local verb=$1 dir=$2 node=${3:-1} flavour=${2##*/} nodes java
    case $flavour in
    cassandra | cassandra-tls) nodes=(1) ;;
    cassandra-cluster) nodes=(1 2 3) ;;
    cassandra-datacenters) nodes=(1 2 3 4) ;;
    *)
        [[ ! -d $dir ]] || rmdir "$dir"
        die "no flavour is called '$flavour'; try --help"
        ;;
    esac
    [[ $verb =~ ^(install|start|stop)$ || -d $dir/$node/conf ]] || die "$flavour has no node '$node'"
    case $verb in
    install) cassandra_install ;;
    start) cassandra_start ;;
    stop) cassandra_kill_all ;;
    kill) cassandra_kill "$node" ;;
    restart)
        cassandra_install
        cassandra_kill "$node"
        cassandra_launch "$node"
        cassandra_await "$node" || die "a port of $flavour node $node has been taken"
        cassandra_await_peers "$node"
        ;;
    pause) cassandra_signal STOP "$node" ;;
    resume) cassandra_signal CONT "$node" ;;
    tool)
        cassandra_install
        "${java[@]}" -Xmx128m -cp "$dir/$node/conf:$cassandra_jars/*" \
            org.apache.cassandra.tools.NodeTool -h 127.0.0.1 -p "$(cassandra_jmx_port "$node")" "${@:4}"
        ;;
    *) die "$flavour knows install, start, stop, kill, restart, pause, resume and tool, but not '$verb'" ;;
    esac
}

# Sets `java` to a command line for Java 17: Cassandra 5.0 runs on nothing newer.
cassandra_install() {
    local program package
    program=$(cassandra_find_java) || {
        one_at_a_time install_package "Java 17" openjdk-17-jre-headless &&
            program=$(cassandra_find_java)
    } || die "Java 17 is missing: install it, or point JAVA_HOME at it"
    java=("$program" -Djava.net.preferIPv4Stack=true -XX:+UseSerialGC -XX:TieredStopAtLevel=1)
    for package in \
        java.base/{java.{io,lang,lang.module,lang.ref,lang.reflect,math,nio},sun.nio.ch} \
        java.base/java.util{,.concurrent,.concurrent.atomic} \
        java.base/jdk.internal.{loader,math,misc,module,ref,reflect,util,util.jar} \
        java.management/com.sun.jmx.remote.security \
        java.management.rmi/com.sun.jmx.remote.internal.rmi \
        java.rmi/sun.rmi.{registry,server,transport.tcp} java.sql/java.sql \
        jdk.management/com.sun.management.internal jdk.unsupported/sun.misc; do
        java+=("--add-opens=$package=ALL-UNNAMED")
    done
    [[ -d $cassandra_jars ]] || cassandra_fetch_jars
}

cassandra_find_java() {
    local program
    for program in "${JAVA_HOME:-}/bin/java" java /usr/lib/jvm/*17*/bin/java; do
        if [[ $("$program" -version 2>&1) == *'version "17'* ]]; then
            echo "$program"
            return
        fi
    done
    return 1
}

cassandra_fetch_jars() {
    need mvn maven
    mkdir -p "${cassandra_jars%/*}"
    local work
    work=$(mktemp -d "$cassandra_jars.XXXXXX")
    cat >"$work/pom.xml" <<END
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>kvbag</groupId>
  <artifactId>servers</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.cassandra</groupId>
      <artifactId>cassandra-all</artifactId>
      <version>$cassandra_version</version>
    </dependency>
  </dependencies>
</project>
END
    echo "scripts/servers: fetching Cassandra $cassandra_version into $cassandra_jars" >&2
    # The directory appears whole or not at all, even if two sets start at once.
    if mvn --quiet --batch-mode --file "$work/pom.xml" dependency:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$work/${cassandra_jars##*/}" >&2; then
        mv "$work/${cassandra_jars##*/}" "${cassandra_jars%/*}" 2>/dev/null || true
    fi
    rm -rf "$work"
    [[ -d $cassandra_jars ]] || die "Maven could not fetch Cassandra"
}

cassandra_start() {
    if ! { [[ -f $dir/exports ]] && cassandra_all_running; }; then
        cassandra_install
        cassandra_kill_all
        rm -f "$dir/exports"
        trap cassandra_kill_all EXIT
        [[ $flavour != *-tls ]] || tls_make_certificates "$dir"
        cassandra_start_seed
        local node
        for node in "${nodes[@]:1}"; do cassandra_create "$node"; done
        for node in "${nodes[@]:1}"; do
            cassandra_await "$node" || die "a port of $flavour node $node is taken"
        done
        for node in "${nodes[@]}"; do cassandra_await_peers "$node"; done
        [[ $flavour != *-tls ]] || cassandra_await_line 1 'Created default superuser'
        cassandra_exports >"$dir/exports"
        trap - EXIT
    fi
    cat "$dir/exports"
}

# Node 1 finds the set its ports: clients use the first, peers the second, nodetool the rest.
cassandra_start_seed() {
    local _
    for _ in {1..10}; do
        rm -rf "${dir:?}"/[1234]
        # Clear of the default ports, of those in redis.sh and of the ephemeral ones.
        echo $((22000 + RANDOM % 800 * 6)) >"$dir/port"
        cassandra_create 1
        cassandra_await 1 && return
        cassandra_kill 1
    done
    die "found no free ports for $flavour"
}

cassandra_jmx_port() { echo $(($(<"$dir/port") + 1 + $1)); }

cassandra_exports() {
    local port ca
    port=$(<"$dir/port") ca=$(tls_url_option "$dir")
    local one=127.0.0.1:$port/kvbag three=127.0.0.1:$port,127.0.0.2:$port,127.0.0.3:$port/kvbag
    case $flavour in
    cassandra) cassandra_export "" "$one?datacenter=dc1&create=dc1:1" ;;
    *-cluster) cassandra_export _CLUSTER "$three?datacenter=dc1&create=dc1:3" ;;
    *-tls) cassandra_export _TLS "cassandra:cassandra@$one?datacenter=dc1&create=dc1:1&$ca" ;;
    *-datacenters)
        cassandra_export _DC1 "$three?datacenter=dc1&create=dc1:3,dc2:1"
        cassandra_export _DC2 "127.0.0.4:$port/kvbag?datacenter=dc2&create=dc1:3,dc2:1"
        ;;
    esac
}

cassandra_export() { echo "export KVBAG_TEST_CASSANDRA$1_URL='cassandra://$2'"; }

cassandra_create() {
    local conf=$dir/$1/conf port
    port=$(<"$dir/port")
    # Each node of dc1 owns a third of the ring.
    local tokens=(-6148914691236517205 0 6148914691236517205 1)
    mkdir -p "$conf/triggers"
    printf 'dc=dc%s\nrack=rack1\n' $(($1 == 4 ? 2 : 1)) >"$conf/cassandra-rackdc.properties"
    cat >"$conf/logback.xml" <<'END'
<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%date %level %message%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="console"/></root>
</configuration>
END
    cat >"$conf/cassandra.yaml" <<END
cluster_name: $flavour-$port
listen_address: 127.0.0.$1
rpc_address: 127.0.0.$1
native_transport_port: $port
storage_port: $((port + 1))
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters:
      - seeds: 127.0.0.1:$((port + 1))
endpoint_snitch: GossipingPropertyFileSnitch
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
num_tokens: 1
initial_token: "${tokens[$1 - 1]}"
auto_bootstrap: false
auto_snapshot: false
use_deterministic_table_id: true
commitlog_total_space: 512MiB
concurrent_compactors: 1
# A machine that runs the tests too can stall a node for longer than the default 1 or 2 s.
write_request_timeout: 8s
cas_contention_timeout: 8s
END
    [[ $flavour == *-tls ]] || cat >>"$conf/cassandra.yaml" <<END
paxos_variant: v2
commitlog_sync: batch
END
    [[ $flavour != *-tls ]] || cat >>"$conf/cassandra.yaml" <<END
commitlog_sync: periodic
commitlog_sync_period: 10s
authenticator: PasswordAuthenticator
authorizer: CassandraAuthorizer
client_encryption_options:
  enabled: true
  optional: false
  store_type: PKCS12
  keystore: ../node.p12
  keystore_password: throw-away
END
    cassandra_launch "$1"
}

cassandra_launch() (
    cd "$dir/$1" || exit
    : >log
    # Job control gives the node a process group of its own, so that it outlives this script's.
    set -m
    MALLOC_ARENA_MAX=2 "${java[@]}" -Xms1g -Xmx1g -XX:+ExitOnOutOfMemoryError \
        -javaagent:"$(echo "$cassandra_jars"/jamm-*.jar)" \
        -Djdk.attach.allowAttachSelf=true -Dio.netty.tryReflectionSetAccessible=true \
        -Dcassandra-foreground=yes -Dcassandra.storagedir="$dir/$1/data" \
        -Dcassandra.jmx.local.port="$(cassandra_jmx_port "$1")" \
        -Dcassandra.crypto_provider_class_name=org.apache.cassandra.security.JREProvider \
        -Dcassandra.skip_wait_for_gossip_to_settle=0 -Dcassandra.ring_delay_ms=30000 \
        -Dcassandra.superuser_setup_delay_ms=0 \
        -cp "$dir/$1/conf:$cassandra_jars/*" org.apache.cassandra.service.CassandraDaemon \
        </dev/null >>log 2>&1 &
    echo $! >pid
)

# Fails if a port is taken.
cassandra_await() {
    local taken='Address already in use|is in use by another process|Failed to bind port'
    cassandra_await_line "$1" "Startup complete|$taken"
    ! grep -Eq "$taken" "$dir/$1/log"
}

# Waits until a node has seen every other running one come up.
cassandra_await_peers() {
    local peer
    for peer in "${nodes[@]}"; do
        if [[ $peer != "$1" ]] && cassandra_is_running "$peer"; then
            cassandra_await_line "$1" "/127\.0\.0\.$peer:[0-9]+ is now UP"
        fi
    done
}

# cassandra_await_line NODE PATTERN
cassandra_await_line() {
    local log=$dir/$1/log deadline=$((SECONDS + 300))
    until grep -Eq "$2" "$log"; do
        sleep 0.25
        ((SECONDS < deadline)) && cassandra_is_running "$1" || grep -Eq "$2" "$log" ||
            die "$flavour node $1 never logged '$2': $(tail -n 15 "$log")"
    done
}

# Checks the command line too, as the id of a dead node may have gone to another process.
cassandra_is_running() {
    [[ -s $dir/$1/pid && $(ps -ww -o args= -p "$(<"$dir/$1/pid")") == *"/$flavour/$1/conf:"* ]]
}

# A dying process loses its command line before it lets go of its ports.
cassandra_has_gone() { [[ $(ps -o stat= -p "$(<"$dir/$1/pid")") =~ ^\ *(Z[^l]*)?$ ]]; }

cassandra_all_running() {
    local node
    for node in "${nodes[@]}"; do cassandra_is_running "$node" || return 1; done
}

cassandra_signal() {
    cassandra_is_running "$2" || die "$flavour node $2 is not running"
    kill "-$1" "$(<"$dir/$2/pid")"
}

cassandra_kill() {
    cassandra_is_running "$1" || return 0
    cassandra_signal KILL "$1"
    wait_until 30 cassandra_has_gone "$1" || die "$flavour node $1 does not stop"
}

cassandra_kill_all() {
    local node
    for node in "${nodes[@]}"; do cassandra_kill "$node"; done
}
