package org.apache.kafka.common.utils;

/** The file connectors, which are older than the other jars (see pom.xml), ask this class for their version. */
public class AppInfoParser {
    public static String getVersion() {
        return "4.1.0";
    }
}
