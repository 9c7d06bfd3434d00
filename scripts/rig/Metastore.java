import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** Hive's metastore on loopback, since its own main class listens on all interfaces. Takes a port and NAME=VALUE. */
public class Metastore {
    public static void main(String[] arguments) throws Exception {
        HiveConf settings = new HiveConf(HiveMetaStore.HMSHandler.class);
        for (int position = 1; position < arguments.length; position++) {
            String[] setting = arguments[position].split("=", 2);
            settings.set(setting[0], setting[1]);
        }
        IHMSHandler handler =
                RetryingHMSHandler.getProxy(settings, new HiveMetaStore.HMSHandler("checks", settings, false), false);
        TServerSocket socket = new TServerSocket(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
        TThreadPoolServer.Args server = new TThreadPoolServer.Args(socket);
        new TThreadPoolServer(server.processor(new ThriftHiveMetastore.Processor<>(handler))).serve();
    }
}
